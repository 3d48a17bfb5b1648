#include "selftest/check_report.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "base/text.h"
#include "selftest/json.h"

namespace cuwarden::selftest {

Verdict CheckReport::get_verdict() const {
  const auto has_verdict = [&](Verdict verdict) { return std::ranges::contains(results, verdict, &Result::verdict); };
  if (has_verdict(Verdict::fail)) return Verdict::fail;
  return reason.empty() && !has_verdict(Verdict::untested) ? Verdict::pass : Verdict::untested;
}

std::string format_check_text(const CheckReport& report) {
  std::string text;
  for (const auto& [gpu, result] : std::views::zip(report.gpus, report.results)) {
    text += std::format("{}: {}, {} test, {:.1f} s\n  {}\n", escape_control_characters(format_gpu_label(gpu)),
                        to_string(result.verdict), to_string(result.level), result.seconds,
                        escape_control_characters(summarize_result(result)));
    for (const std::string& line : format_result_details(result))
      text += std::format("  {}\n", escape_control_characters(line));
    if (result.verdict == Verdict::fail) text += std::format("  Next: cuwarden recover --gpu {}\n", gpu.index);
    if (result.verdict == Verdict::untested) text += "  Next: cuwarden status\n";
  }
  return text;
}

std::string format_check_json(const CheckReport& report) {
  Json entries = Json::make_array();
  for (const auto& [gpu, result] : std::views::zip(report.gpus, report.results)) {
    Json entry;
    entry.add_member("index", gpu.index).add_member("name", gpu.name).add_member("pci", gpu.pci);
    entry.add_member("summary", summarize_result(result)).merge_members(to_json(result, kResultFields));
    entries.append_element(std::move(entry));
  }
  Json json;
  json.add_member("schema", 1).add_member("verdict", to_string(report.get_verdict()));
  json.add_member("gpus", std::move(entries)).add_member("reason", report.reason, Omit::if_empty);
  return json.to_string(2) + "\n";
}

}  // namespace cuwarden::selftest
