// Decides whether a batch job is still running after its shell has exited and left background processes.
//
// A process that holds a GPU keeps the job running. Any other may be a program that has not initialized CUDA yet, or a
// helper that never exits, such as a monitor or ssh-agent. It keeps the job running only until it has been idle for a
// timeout.
#pragma once

#include "supervise/process/clock.h"
#include "supervise/process/resource_usage.h"

namespace cuwarden::supervise {

class BackgroundMonitor {
 public:
  // The interval at which the caller should call may_start_cuda().
  static constexpr Duration kPollInterval = 250ms;

  // `processes` are those that remain when the shell exits. If the job has used a GPU, and all of them were started
  // long before the shell exited, they are helpers.
  BackgroundMonitor(const std::vector<Process>& processes, pid_t job_session, bool has_used_gpu);

  // Restarts the idle timeout at `time`, since a script may start another GPU process after this one. Ignores a time
  // before the shell's exit.
  void record_gpu_use(Time time);

  // Restarts the idle timeout if `processes` are computing or waiting for a disk.
  void sample_activity(const std::vector<Process>& processes);

  bool may_start_cuda(const std::vector<Process>& processes) const;

 private:
  pid_t job_session_;
  bool has_only_helpers_;
  bool has_seen_gpu_use_ = false;
  Time shell_exit_time_ = Clock::now();
  UsageCounter cpu_time_ns_{read_cpu_time_ns};
  Time last_sample_{};
  Time last_activity_ = shell_exit_time_;
};

}  // namespace cuwarden::supervise
