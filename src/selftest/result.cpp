#include "selftest/result.h"

#include <ctime>
#include <format>

#include "base/text.h"

namespace cuwarden::selftest {

std::string summarize_result(const Result& result) {
  if (!result.failures.empty()) return result.failures.front().summary;
  if (result.verdict != Verdict::pass) return "could not test: " + result.reason;
  return std::format("no GPU fault found ({} of {} SMs)", result.coverage.tested_sm_count, result.coverage.sm_count);
}

gpu::TestRecord make_test_record(const Result& result) {
  return {.level = std::string(to_string(result.level)),
          .verdict = result.verdict,
          .detail = summarize_result(result),
          .time = std::time(nullptr)};
}

std::vector<std::string> format_result_details(const Result& result) {
  const Coverage& coverage = result.coverage;
  const Measurements& measured = result.measured;
  std::vector<std::string> lines;
  const auto add_line = [&](std::string_view heading, const std::string& text) {
    lines.push_back(std::format("{:<9}{}", heading, text));
  };
  for (size_t i = 1; i < result.failures.size(); ++i) add_line("also", result.failures[i].summary);
  if (coverage.tested_sm_count > 0) {
    add_line("covered", std::format("{} units, on {} of {} SMs{}", coverage.units.size(), coverage.tested_sm_count,
                                    coverage.sm_count, coverage.peer_count > 0 ? ", and copies to a peer" : ""));
  }
  if (measured.memory_bytes_per_second) {
    add_line("memory", std::format("{} patterns over {}, at {:.0f} GB/s", coverage.memory_patterns,
                                   format_bytes(coverage.memory_bytes), *measured.memory_bytes_per_second / 1e9));
  }
  if (measured.burn_seconds && measured.tensor_flops) {
    add_line("burn", std::format("{:.1f} s at {:.0f} TFLOP/s", *measured.burn_seconds, *measured.tensor_flops / 1e12));
  }
  std::vector<std::string> readings;
  if (measured.peak_celsius) readings.push_back(std::format("up to {} C", *measured.peak_celsius));
  if (measured.peak_watts) readings.push_back(std::format("up to {:.0f} W", *measured.peak_watts));
  if (measured.corrected_ecc_errors == 0U) readings.emplace_back("no corrected ECC errors");
  if (!measured.throttling.empty())
    readings.push_back(std::format("slowed by {}", join_nonempty(measured.throttling, " and ")));
  if (!readings.empty()) add_line("sensors", join_nonempty(readings, ", "));
  for (const std::string& note : result.notes) add_line("note", note);
  return lines;
}

}  // namespace cuwarden::selftest
