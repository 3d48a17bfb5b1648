#include "diagnose/queries/verification_summary.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "diagnose/queries/coverage.h"
#include "finding/formatting.h"

namespace cuwarden::diagnose {
namespace {

struct SkipReasonInfo {
  trace::SkipReason value;
  std::string_view key;
  std::string_view phrase;  // after "3 that"
};

constexpr auto kSkipReasons = std::to_array<SkipReasonInfo>({
    {trace::SkipReason::external_memory, "foreign-memory", "could reach host, managed, peer or shared memory"},
    {trace::SkipReason::unreachable_memory, "out-of-reach", "changed memory that no pointer led to"},
    {trace::SkipReason::no_memory, "no-memory", "had no GPU memory to write"},
    {trace::SkipReason::calls_printf, "prints", "could call printf"},
    {trace::SkipReason::device_runtime, "device-runtime", "could use the device heap or launch kernels"},
    {trace::SkipReason::surfaces, "surfaces", "could write a surface"},
    {trace::SkipReason::insufficient_memory, "no-room", "had too little free memory for a snapshot"},
    {trace::SkipReason::not_drained, "not-drained", "came while other work would not finish"},
    {trace::SkipReason::capture, "capture", "came during a graph capture"},
    {trace::SkipReason::long_running, "long-running", "ran for too long"},
    {trace::SkipReason::unreadable, "unreadable", "had code that could not be read"},
    {trace::SkipReason::driver_error, "driver-error", "got an error from the driver"},
    {trace::SkipReason::trace_incomplete, "trace-incomplete", "came after the trace lost entries"},
    {trace::SkipReason::kernel_timeout, "kernel-timeout", "could have made a polling kernel time out"},
});
static_assert(kSkipReasons.size() == trace::VerificationCounters().skipped.size());

// Returns the reasons that occurred, each with its launch count, the most frequent first.
std::vector<std::pair<SkipReasonInfo, uint64_t>> list_skip_counts(const trace::VerificationCounters& counters) {
  std::vector<std::pair<SkipReasonInfo, uint64_t>> counts;
  for (const SkipReasonInfo& reason : kSkipReasons) {
    if (const uint64_t count = counters.skipped[std::to_underlying(reason.value)]) counts.emplace_back(reason, count);
  }
  std::ranges::stable_sort(counts, std::greater{}, &std::pair<SkipReasonInfo, uint64_t>::second);
  return counts;
}

}  // namespace

uint64_t count_unchecked_launches(const trace::VerificationCounters& counters) {
  return std::reduce(counters.skipped.begin(), counters.skipped.end(), counters.graph_replays);
}

std::optional<VerificationSummary> build_verification_summary(const trace::VerificationCounters& counters) {
  VerificationSummary counts{counters.checked, counters.differed};
  for (const auto& [reason, count] : list_skip_counts(counters)) counts.skipped_counts.emplace_back(reason.key, count);
  if (counters.graph_replays != 0) counts.skipped_counts.emplace_back("graph-replay", counters.graph_replays);
  return counts.checked_count != 0 || !counts.skipped_counts.empty() ? std::optional(counts) : std::nullopt;
}

std::string format_verification_summary(const trace::VerificationCounters& counters) {
  constexpr size_t kMaxListedReasons = 3;
  const uint64_t unchecked_count = count_unchecked_launches(counters);
  const std::string checked =
      unchecked_count == 0 ? format_quantity(counters.checked, "launch")
                           : format_fraction(counters.checked, counters.checked + unchecked_count, "sampled launch");
  std::string text = counters.checked == 0 ? "--verify-kernels could check no launch."
                                           : std::format("--verify-kernels checked {}, and {} differed.", checked,
                                                         format_count(counters.differed));
  std::vector<std::string> parts;
  uint64_t other_count = 0;
  for (const auto& [reason, count] : list_skip_counts(counters)) {
    if (parts.size() < kMaxListedReasons) {
      parts.push_back(std::format("{} that {}", format_count(count), reason.phrase));
    } else {
      other_count += count;
    }
  }
  if (counters.graph_replays != 0) parts.push_back(format_quantity(counters.graph_replays, "graph replay"));
  if (other_count != 0) parts.push_back(format_count(other_count) + " more");
  return parts.empty() ? text : std::format("{} It skipped {}.", text, join_nonempty(parts, "; "));
}

}  // namespace cuwarden::diagnose
