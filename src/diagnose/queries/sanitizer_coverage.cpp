#include "diagnose/queries/sanitizer_coverage.h"

#include <algorithm>
#include <format>
#include <numeric>
#include <ranges>

#include "base/text.h"
#include "diagnose/queries/coverage.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {
namespace {

using trace::UncheckedReason;

struct UncheckedReasonInfo {
  UncheckedReason value;
  std::string_view key;
  std::string_view phrase;  // after "3 that"
  std::string_view option;  // without which those launches are checked
};

constexpr auto kUncheckedReasons = std::to_array<UncheckedReasonInfo>({
    {UncheckedReason::over_budget, "over-budget", "exceeded the budget", "--sanitize-budget"},
    {UncheckedReason::not_selected, "not-selected", "did not match the pattern", "--sanitize-kernels"},
    {UncheckedReason::gpu_busy, "gpu-busy", "began while a long kernel kept the checks from being loaded"},
    {UncheckedReason::unsupported_architecture, "unsupported-architecture", "had code for an unsupported architecture"},
    {UncheckedReason::no_code, "no-code", "had code that cuwarden did not see being loaded"},
    {UncheckedReason::unsupported_code, "unsupported-code", "had code that cannot be instrumented"},
    {UncheckedReason::device_launch, "device-launch", "could launch kernels or use function pointers"},
    {UncheckedReason::no_resources, "no-resources", "left too few registers or too little memory for the checks"},
    {UncheckedReason::communication, "communication", "belonged to a communication library"},
    {UncheckedReason::driver_error, "driver-error", "got an error from the driver"},
    {UncheckedReason::graph_update, "graph-update", "ran in a graph that could not be updated"},
});
static_assert(kUncheckedReasons.size() == trace::SanitizerCounters().unchecked_launches.size());

// Returns the reasons that occurred, each with its launch count, the most frequent first.
std::vector<std::pair<UncheckedReasonInfo, uint64_t>> list_unchecked_counts(const trace::SanitizerCounters& counters) {
  std::vector<std::pair<UncheckedReasonInfo, uint64_t>> counts;
  for (const UncheckedReasonInfo& reason : kUncheckedReasons) {
    const uint64_t count = counters.unchecked_launches[std::to_underlying(reason.value)];
    if (count != 0) counts.emplace_back(reason, count);
  }
  std::ranges::stable_sort(counts, std::greater{}, &std::pair<UncheckedReasonInfo, uint64_t>::second);
  return counts;
}

// Returns a sentence for each kind of access that checked launches can make without a check.
std::vector<std::string> describe_partial_checks(const trace::SanitizerCounters& counters) {
  std::vector<std::string> sentences;
  if (counters.bulk_copy_launches != 0) {
    sentences.push_back(std::format("It did not check the bulk (TMA) copies of {}.",
                                    format_quantity(counters.bulk_copy_launches, "launch")));
  }
  if (counters.pooled_launches != 0) {
    sentences.push_back(std::format("In {} it knew only the bounds of a framework's pool, not of each array.",
                                    format_quantity(counters.pooled_launches, "launch")));
  }
  if (counters.unfilled_buffers != 0) {
    sentences.push_back(std::format(
        "It could not see uninitialized reads of {}, allocated in a graph capture, under --guard or MPI, or over "
        "--sanitize-budget.",
        format_fraction(counters.unfilled_buffers, counters.filled_buffers + counters.unfilled_buffers, "buffer")));
  }
  if (counters.device_heap_processes != 0)
    sentences.emplace_back("A kernel calls malloc, so only some freed memory was checked.");
  return sentences;
}

// Returns "" if no option limited the launches. `are_options_sufficient` is false if there are gaps other than
// `counts`.
std::string format_coverage_remedy(const std::vector<std::pair<UncheckedReasonInfo, uint64_t>>& counts,
                                   bool are_options_sufficient) {
  std::vector<std::string> options;
  for (const auto& [reason, count] : counts) {
    options.emplace_back(reason.option);
    are_options_sufficient &= !reason.option.empty();
  }
  const std::string option_list = join_nonempty(options, " and ");
  if (option_list.empty()) return "";
  return std::format("To cover {}, omit {}.", are_options_sufficient ? "the rest" : "more", option_list);
}

}  // namespace

SanitizerSummary build_sanitizer_summary(const incident::SanitizerCoverage& coverage) {
  const trace::SanitizerCounters& counters = coverage.counters;
  SanitizerSummary summary{.checked_launches = counters.checked_launches,
                           .bulk_copy_launches = counters.bulk_copy_launches,
                           .pooled_launches = counters.pooled_launches,
                           .filled_buffers = counters.filled_buffers,
                           .unfilled_buffers = counters.unfilled_buffers,
                           .device_heap_processes = counters.device_heap_processes,
                           .instrumented_kernels = counters.instrumented_kernels,
                           .instrumentation_time = std::chrono::nanoseconds(counters.instrumentation_time)};
  if (coverage.checks.memory) summary.checks.emplace_back("memory");
  if (coverage.checks.uninit) summary.checks.emplace_back("uninit");
  for (const auto& [reason, count] : list_unchecked_counts(counters))
    summary.unchecked_launches.emplace_back(reason.key, count);
  for (const auto& [symbol, value] : coverage.unchecked_kernels) {
    const auto reason = std::ranges::find(kUncheckedReasons, value, &UncheckedReasonInfo::value);
    summary.unchecked_kernels.push_back({symbols::get_unqualified_name(symbol), symbols::demangle_symbol(symbol),
                                         std::string(reason != kUncheckedReasons.end() ? reason->key : "")});
  }
  return summary;
}

std::optional<std::string> describe_sanitizer_coverage(const trace::SanitizerCounters& counters) {
  constexpr size_t kMaxListedReasons = 2;
  const auto counts = list_unchecked_counts(counters);
  const std::vector<std::string> partial_checks = describe_partial_checks(counters);
  if (counts.empty() && partial_checks.empty()) return std::nullopt;
  const uint64_t total_count =
      std::reduce(counters.unchecked_launches.begin(), counters.unchecked_launches.end(), counters.checked_launches);
  std::vector<std::string> sentences{
      std::format("--sanitize checked {}.", format_fraction(counters.checked_launches, total_count, "launch"))};

  std::vector<std::string> gaps;
  uint64_t remaining_count = total_count - counters.checked_launches;
  for (const auto& [reason, count] : counts | std::views::take(kMaxListedReasons)) {
    gaps.push_back(std::format("{} that {}", format_count(count), reason.phrase));
    remaining_count -= count;
  }
  if (remaining_count != 0) gaps.push_back(format_count(remaining_count) + " more");
  if (!gaps.empty()) sentences.push_back(std::format("It skipped {}.", join_nonempty(gaps, "; ")));

  sentences.insert(sentences.end(), partial_checks.begin(), partial_checks.end());
  sentences.push_back(format_coverage_remedy(counts, partial_checks.empty()));
  // The budget may be the reason for an unfilled buffer.
  if (sentences.back().empty() && counters.unfilled_buffers == 0) sentences.back() = "No option covers the rest.";
  return join_nonempty(sentences, " ");
}

}  // namespace cuwarden::diagnose
