#include "supervise/monitor/hang_detector.h"

#include <algorithm>

#include "incident/model/queries.h"
#include "supervise/monitor/checkpoint_lock.h"

namespace cuwarden::supervise {
namespace {

constexpr Duration kWriteSampleInterval = 1s;
// Per sample interval. Logs and heartbeats, which continue during a real hang, stay far below it.
constexpr uint64_t kMinBulkWriteBytes = 32 << 10;
constexpr Duration kMaxHeartbeatAge = 200ms;

Time get_last_gpu_progress(const trace::Status& status) {
  uint64_t latest = 0;
  for (const trace::Stream& stream : status.streams) latest = std::max(latest, stream.progress_time);
  return to_time_point(latest);
}

void sample_process_writes(TracedProcess& traced, Time now) {
  if (!traced.process) return;
  const uint64_t written_bytes = read_written_bytes(traced.process->pid);
  if (traced.written_bytes.value_or(written_bytes) != written_bytes) traced.write_time = now;
  traced.written_bytes = written_bytes;
}

// The lock blocks every driver call, including those that the agent makes between two heartbeats.
bool may_be_checkpoint_locked(const TracedProcess& traced, Time now) {
  return traced.process &&
         (traced.stall->stream == 0 || now - to_time_point(traced.status.heartbeat) > kMaxHeartbeatAge);
}

}  // namespace

Time get_hang_start_time(const Stall& stall, const trace::Status& status, bool is_collective,
                         const ProgressTimes& progress) {
  // A process that keeps working beside its kernel is not waiting for it: the kernel is persistent. That evidence ends
  // when a thread blocks in the driver, and the output of a process that polls the driver may be only "still waiting".
  const bool is_polling_driver = std::ranges::any_of(status.threads, [&](const trace::Thread& thread) {
    return thread.call.ends_with("Query") && to_time_point(thread.call_start_time) > stall.start_time;
  });
  Time own_progress = std::max(get_last_gpu_progress(status), is_polling_driver ? Time() : progress.process_write);
  for (const trace::Thread& thread : status.threads) {
    if (thread.in_driver) own_progress = std::min(own_progress, to_time_point(thread.call_start_time));
  }
  return std::max(
      {stall.start_time, own_progress, progress.job_bulk_write, is_collective ? progress.job_gpu_work : Time()});
}

void HangDetector::sample_job_writes(Time now) {
  if (job_written_bytes_ && now - last_job_sample_ < std::min(kWriteSampleInterval, timeout_ / 4)) return;
  if (!job_written_bytes_) job_written_bytes_.emplace(read_written_bytes);
  last_job_sample_ = now;
  const std::vector<Process> processes = list_descendants_fast(root_pid_);
  if (job_written_bytes_->sample_increase(processes) >= kMinBulkWriteBytes ||
      std::ranges::any_of(processes, is_syncing_files, &Process::pid)) {
    job_progress_.job_bulk_write = now;
  }
}

bool HangDetector::mark_hung_processes(TracedProcesses& traces) {
  const Time now = traces.get_refresh_time();
  // Read /proc only during a long stall.
  const auto has_long_stall = [&](const TracedProcess& traced) {
    return traced.stall && now - traced.stall->start_time >= timeout_ / 4;
  };
  for (TracedProcess& traced : traces) {
    job_progress_.job_gpu_work = std::max(job_progress_.job_gpu_work, get_last_gpu_progress(traced.status));
    if (has_long_stall(traced)) {
      sample_process_writes(traced, now);
    } else {
      traced.written_bytes.reset();
    }
  }
  if (std::ranges::none_of(traces, has_long_stall)) {
    job_written_bytes_.reset();
    return false;
  }
  sample_job_writes(now);

  for (TracedProcess& traced : traces) {
    if (!traced.stall || !traced.stalled_operation || traced.stalled_operation->is_host_function) continue;
    ProgressTimes progress = job_progress_;
    progress.process_write = traced.write_time;
    const bool is_collective =
        traced.stall->stream != 0 && incident::is_collective_kernel(traced.stalled_operation->kernel);
    if (now - get_hang_start_time(*traced.stall, traced.status, is_collective, progress) < timeout_) continue;
    traced.hung = traced.stalled_operation->is_unlocked || !may_be_checkpoint_locked(traced, now);
    if (traced.hung) continue;
    // The lock may be released during the query, so the decision is deferred to the next refresh.
    traced.stalled_operation->is_unlocked = !is_checkpoint_locked(traced.process->pid);
    if (!traced.stalled_operation->is_unlocked) traced.stall_detector.reset_baseline(Clock::now());
    traces.restart_refresh_interval();
  }
  return std::ranges::any_of(traces, &TracedProcess::hung);
}

}  // namespace cuwarden::supervise
