// Explains launches that exceed the budget of --slice, or approach a watchdog's limit.

#include <format>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/launches.h"
#include "finding/formatting.h"

namespace cuwarden::diagnose {
namespace {

struct SliceFailureText {
  std::string_view explanation;
  std::string_view advice;
};

SliceFailureText describe_slice_failure(trace::SliceFailureReason reason) {
  constexpr std::string_view kManualSplitAdvice = "Give each launch less to do, and launch it more often.";
  using enum trace::SliceFailureReason;
  switch (reason) {
    case no_ptx:
      return {"It was not sliced, because the program has no PTX for the machine code that this GPU runs.",
              "Compile it with PTX for this GPU, as nvcc -arch=sm_XX does."};
    case cooperative:
      return {"It was not sliced, because the blocks of a cooperative launch have to run together.",
              kManualSplitAdvice};
    case clusters: return {"It was not sliced, because it uses thread block clusters.", kManualSplitAdvice};
    case waits:
      return {"It was not sliced, because it loops on a volatile or atomic read: its blocks may wait for each other.",
              kManualSplitAdvice};
    case function_pointers:
      return {"It was not sliced, because it uses function pointers or virtual calls.",
              "Call its device functions directly."};
    case in_graph: return {"The kernels of a graph are never sliced.", "Launch the long ones outside the graph."};
    case long_blocks:
      return {"That was one wave of blocks, all running at once, and a block cannot be split.",
              "Give each block less to do, in a larger grid."};
    case underestimated:
      return {
          "Its blocks took much longer than those timed before, or other work shared the GPU. Later launches like it "
          "get smaller slices.",
          "Give each block less to do, in a larger grid."};
    default:
      return {"It was not sliced, because its PTX or its launch uses something that a slice cannot reproduce.",
              kManualSplitAdvice};
  }
}

Finding create_long_launch_finding(const ProcessContext& process_context, const trace::LongLaunch& long_launch) {
  const trace::OperationRecord launch{long_launch.launch};
  const std::chrono::nanoseconds duration(long_launch.duration);
  const std::chrono::nanoseconds limit(long_launch.budget);
  const std::string duration_text = format_duration_distinct_from(duration, limit);
  const bool is_slicing_enabled = long_launch.budget != 0;
  Finding finding = process_context.create_finding(is_slicing_enabled ? Kind::not_sliced : Kind::launch_timeout,
                                                   Severity::warning, launch.context, launch.time);
  const bool is_graph = launch.kind == trace::OperationKind::graph_launch;
  if (!is_graph) set_launch_from_candidates(finding, process_context, {CandidateLaunch{&launch}}, true);
  finding.fingerprint = compute_fingerprint(is_slicing_enabled ? "not-sliced" : "near-watchdog", finding);
  if (!is_slicing_enabled) {
    finding.summary = std::format("kernel {} ran for {}, near the watchdog's limit", finding.kernel, duration_text);
    finding.details.emplace_back(
        "This GPU has a watchdog, as one that drives a display does. It terminates a kernel after a few seconds.");
    finding.advice.push_back(format_watchdog_advice(process_context.incident.machine, finding));
    return finding;
  }

  const std::string budget = format_duration_distinct_from(limit, duration);
  if (is_graph) {
    // Only the replay was timed. It may consist of many short kernels.
    finding.severity = Severity::note;
    finding.summary = std::format("graph {} ran for {}, so a kernel in it may be over --slice's {}", launch.graph,
                                  duration_text, budget);
  } else {
    finding.summary =
        std::format("kernel {} held the GPU for {}, over --slice's {}", finding.kernel, duration_text, budget);
  }
  const auto [explanation, advice] = describe_slice_failure(long_launch.reason);
  finding.details.emplace_back(explanation);
  finding.advice.emplace_back(advice);
  return finding;
}

}  // namespace

std::vector<Finding> find_long_launches(const ProcessContext& process_context) {
  return convert_diagnostics(process_context, create_long_launch_finding);
}

}  // namespace cuwarden::diagnose
