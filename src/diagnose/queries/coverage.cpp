#include "diagnose/queries/coverage.h"

#include <algorithm>
#include <bit>
#include <format>

#include "base/text.h"
#include "diagnose/queries/verification_summary.h"

namespace cuwarden::diagnose {
namespace {

// A power of two that is at least `bytes`, as --guard-budget accepts it.
std::string format_budget(uint64_t bytes) {
  const uint64_t mebibytes = std::bit_ceil((bytes >> 20) + 1);
  return mebibytes < 1024 ? std::format("{}MiB", mebibytes) : std::format("{}GiB", mebibytes / 1024);
}

}  // namespace

std::string format_fraction(uint64_t part, uint64_t total, std::string_view noun) {
  const uint64_t percent = total != 0 ? part * 100 / total : 100;
  return std::format("{} of {} ({}%)", format_count(part), format_quantity(total, noun), percent);
}

std::optional<std::string> describe_guard_coverage(const trace::GuardCounts& counts) {
  if (counts.in_slabs + counts.unguarded + counts.reused == 0) return std::nullopt;
  std::string line = "--guard fully covered " +
                     format_fraction(counts.guarded, counts.guarded + counts.in_slabs + counts.unguarded, "buffer");
  if (counts.reused != 0) line += " and " + format_fraction(counts.unmapped, counts.unmapped + counts.reused, "free");

  std::vector<std::string> gaps;
  const auto add_gap = [&](uint64_t count, std::string_view description) {
    if (count != 0) gaps.push_back(std::format("{} {}", format_count(count), description));
  };
  const uint64_t explained_count = counts.for_transports + counts.unsupported_kind + counts.in_framework_pool;
  add_gap(counts.in_slabs, "had only canaries");
  add_gap(counts.in_framework_pool, "stayed in PyTorch's pool");
  add_gap(counts.for_transports, "went unguarded for a communication library");
  add_gap(counts.unsupported_kind, "used managed, mapped, graph or special pool memory");
  add_gap(counts.unguarded - std::min(counts.unguarded, explained_count), "could not be mapped");
  if (!gaps.empty()) line += ": " + join_nonempty(gaps, "; ");

  std::vector<std::string> options;
  if (counts.in_slabs != 0) options.push_back("--guard-budget=" + format_budget(counts.required_budget));
  if (counts.reused != 0) options.emplace_back("--guard-unmap-all");
  if (options.empty()) return line + ". No option covers the rest.";
  return std::format("{}. To cover {}, add {}", line, counts.unguarded == 0 ? "the rest" : "more",
                     join_nonempty(options, " "));
}

std::vector<std::string> describe_partial_coverage(const trace::Coverage& coverage) {
  std::vector<std::string> lines;
  const trace::GuardCounts& guard = coverage.guard;
  if (std::optional<std::string> line = describe_guard_coverage(guard)) lines.push_back(std::move(*line));
  if (guard.ipc_opened < guard.ipc_exported) {
    lines.push_back(std::format(
        "no process opened the IPC handles of {}. Under --guard only a process under cuwarden run can open one; any "
        "other gets an error from cudaIpcOpenMemHandle.",
        format_quantity(guard.ipc_exported - guard.ipc_opened, "buffer")));
  }
  if (guard.moved_to_host != 0) {
    lines.push_back(std::format(
        "the GPU was full, so --guard moved {} to host memory, which is slower. A lower --guard-budget avoids that.",
        format_quantity(guard.moved_to_host, "small buffer")));
  }
  if (count_unchecked_launches(coverage.verification_counters) != 0)
    lines.push_back(format_verification_summary(coverage.verification_counters));
  if (coverage.slice_overruns != 0) {
    const uint64_t total = std::max(coverage.slice_candidates, coverage.slice_overruns);
    lines.push_back(std::format("--slice kept {} within its budget. The reports above give the remedies.",
                                format_fraction(total - coverage.slice_overruns, total, "timed launch")));
  }
  return lines;
}

}  // namespace cuwarden::diagnose
