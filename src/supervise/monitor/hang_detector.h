// Decides which stalls are hangs for --hang-timeout. A stall is no hang while the job demonstrably makes progress.
#pragma once

#include "supervise/monitor/traced_processes.h"
#include "supervise/process/resource_usage.h"

namespace cuwarden::supervise {

// When each kind of progress was last observed.
struct ProgressTimes {
  Time process_write;   // the stalled process wrote anything
  Time job_bulk_write;  // the job's processes wrote at a checkpoint's rate
  Time job_gpu_work;    // any stream of the job finished an operation
};

// Returns the time from which `stall` counts towards --hang-timeout. `is_collective` if it is at a communication
// kernel. Reads no clock and no file.
Time get_hang_start_time(const Stall& stall, const trace::Status& status, bool is_collective,
                         const ProgressTimes& progress);

class HangDetector {
 public:
  // The job's processes are `root_pid` and its descendants.
  HangDetector(pid_t root_pid, Duration timeout) : root_pid_(root_pid), timeout_(timeout) {}

  // Sets TracedProcess::hung in the processes that have reached the timeout, and returns true if there is one.
  bool mark_hung_processes(TracedProcesses& traces);

 private:
  void sample_job_writes(Time now);

  pid_t root_pid_;
  Duration timeout_;
  ProgressTimes job_progress_;
  std::optional<UsageCounter> job_written_bytes_;  // only during a stall
  Time last_job_sample_;
};

}  // namespace cuwarden::supervise
