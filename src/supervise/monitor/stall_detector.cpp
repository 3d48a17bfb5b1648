#include "supervise/monitor/stall_detector.h"

#include <algorithm>

namespace cuwarden::supervise {
namespace {

// These calls compile PTX, which can take minutes.
bool is_compiling_call(std::string_view call) {
  return call.starts_with("cuModuleLoad") || call.starts_with("cuLibraryLoad") || call.starts_with("cuLink");
}

}  // namespace

Time StallDetector::compute_stall_start(const trace::Stream& stream, const std::vector<trace::Stream>& all_streams) {
  StreamWait& wait = waits_[stream.id];
  if (wait.max_blocking_sequence == 0 || wait.completed != stream.completed) wait = {stream.completed, stream.queued};
  for (const trace::Stream& other : all_streams) {
    const auto previous = std::ranges::find(previous_streams_, other.id, &trace::Stream::id);
    const bool had_older_work = previous == previous_streams_.end() || previous->completed < wait.max_blocking_sequence;
    if (had_older_work)
      wait.dependency_progress_time = std::max(wait.dependency_progress_time, to_time_point(other.progress_time));
  }
  return std::max({to_time_point(stream.progress_time), wait.dependency_progress_time, baseline_});
}

std::optional<Stall> StallDetector::find_oldest_stall(const trace::Status& status) {
  std::optional<Stall> oldest;
  const auto update_oldest = [&](Stall stall) {
    if (!oldest || stall.start_time < oldest->start_time) oldest = stall;
  };
  std::erase_if(waits_, [&](const auto& wait) {
    return std::ranges::count(status.streams, wait.first, &trace::Stream::id) == 0;
  });

  Time last_progress = std::max(baseline_, to_time_point(status.fault_time));
  for (const trace::Stream& stream : status.streams) {
    last_progress = std::max(last_progress, to_time_point(stream.progress_time));
    const bool is_context_faulted =
        status.fault_time != 0 && (status.fault_context == 0 || status.fault_context == stream.context);
    if (stream.running && !is_context_faulted) update_oldest({compute_stall_start(stream, status.streams), stream.id});
  }
  previous_streams_ = status.streams;
  // While the GPU is busy any call may be waiting for it: a launch into a full queue, a copy, a free.
  if (oldest) return oldest;

  for (const trace::Thread& thread : status.threads) {
    if (thread.in_driver && !is_compiling_call(thread.call))
      update_oldest({std::max(to_time_point(thread.call_start_time), last_progress)});
  }
  return oldest;
}

StalledOperation find_stalled_operation(const trace::Snapshot& snapshot, trace::Id stream) {
  StalledOperation stalled_operation;
  for (const trace::OperationRecord& operation : snapshot.operations) {
    if (operation.rejected) continue;
    const auto kernel = snapshot.kernels.find(operation.kernel);
    if (kernel != snapshot.kernels.end()) stalled_operation.kernel = kernel->second.name;
    if (stream == 0 || operation.stream != stream || operation.finished) continue;
    stalled_operation.is_host_function = operation.kind == trace::OperationKind::host_function;
    break;
  }
  return stalled_operation;
}

}  // namespace cuwarden::supervise
