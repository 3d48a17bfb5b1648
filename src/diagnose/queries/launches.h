// Matches a kernel on the GPU to the recorded launch that started it.
#pragma once

#include "diagnose/queries/buffers.h"
#include "diagnose/site/fault_site.h"

namespace cuwarden::diagnose {

// A launch, or a graph's node together with the replay that ran it.
struct CandidateLaunch {
  const trace::OperationRecord* launch = nullptr;
  const trace::OperationRecord* replay = nullptr;

  const trace::OperationRecord& get_queued_operation() const { return replay != nullptr ? *replay : *launch; }
  LaunchTimes get_launch_times() const {
    return {launch->time, get_queued_operation().time, get_queued_operation().context};
  }
};

// Returns `operation` if it is a launch, or its kernel nodes if it is a graph replay.
std::vector<CandidateLaunch> list_kernel_launches(const incident::Process& process,
                                                  const trace::OperationRecord& operation);

// Returns the launches that were queued by `time` and are not known to have finished, oldest first.
std::vector<CandidateLaunch> list_in_flight_launches(const incident::Process& process, uint64_t time);

// For stalled streams: keeps the launches up to the next progress event. Later ones have not started.
std::vector<CandidateLaunch> filter_possibly_running(const incident::Process& process,
                                                     std::vector<CandidateLaunch> in_flight);

// Returns the values that all `candidates` have in common. They must be launches of one kernel.
Launch build_launch_info(const ProcessContext& process_context, const std::vector<CandidateLaunch>& candidates);

// Sets the finding's kernel and launch from a dump, and its GPU if the launch identifies one. Returns the candidates.
std::vector<CandidateLaunch> set_launch_from_dump(Finding& finding, const ProcessContext& process_context,
                                                  const RunningKernel& kernel);

// The same without a dump. If `candidates` are of several kernels, lists them in `in_flight` instead.
void set_launch_from_candidates(Finding& finding, const ProcessContext& process_context,
                                const std::vector<CandidateLaunch>& candidates, bool is_certain);

// Whether `module` belongs to NVIDIA, PyTorch or a Python package, so that the user cannot fix it.
bool is_prebuilt_module(const std::string& module);

// Names the kernel's library, and advises how to get line information.
void explain_missing_lines(Finding& finding, const ProcessContext& process_context,
                           const std::vector<CandidateLaunch>& candidates);

// "blur", "copy of 4 MiB", "graph 2".
std::string format_operation_label(const incident::Process& process, const trace::OperationRecord& operation);

}  // namespace cuwarden::diagnose
