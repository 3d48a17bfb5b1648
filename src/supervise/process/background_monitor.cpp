#include "supervise/process/background_monitor.h"

#include <unistd.h>

#include <algorithm>

namespace cuwarden::supervise {
namespace {

constexpr Duration kIdleTimeout = 10s;
constexpr Duration kDaemonIdleTimeout = 2s;  // if every process has left the job's session
constexpr int kMinBusyCpuPercent = 10;

bool is_new_background_process(const Process& process) {
  return process.parent_pid == getpid() && get_process_age(process) < kIdleTimeout;
}

}  // namespace

BackgroundMonitor::BackgroundMonitor(const std::vector<Process>& processes, pid_t job_session, bool has_used_gpu)
    : job_session_(job_session),
      has_only_helpers_(has_used_gpu && std::ranges::none_of(processes, is_new_background_process)) {}

void BackgroundMonitor::record_gpu_use(Time time) {
  if (time < shell_exit_time_) return;
  has_only_helpers_ = false;
  has_seen_gpu_use_ = true;
  last_activity_ = std::max(last_activity_, time);
}

void BackgroundMonitor::sample_activity(const std::vector<Process>& processes) {
  const Time now = Clock::now();
  if (now - last_sample_ < kPollInterval) return;
  const Duration interval = now - std::exchange(last_sample_, now);
  const std::chrono::nanoseconds cpu_time(cpu_time_ns_.sample_increase(processes));
  const bool is_waiting_for_disk = std::ranges::count(processes, 'D', &Process::state) > 0;
  if (is_waiting_for_disk || cpu_time * 100 / interval >= kMinBusyCpuPercent) last_activity_ = now;
}

bool BackgroundMonitor::may_start_cuda(const std::vector<Process>& processes) const {
  if (has_only_helpers_ || processes.empty()) return false;
  const bool has_only_daemons =
      !has_seen_gpu_use_ && std::ranges::count(processes, job_session_, &Process::session_id) == 0;
  return Clock::now() - last_activity_ < (has_only_daemons ? kDaemonIdleTimeout : kIdleTimeout);
}

}  // namespace cuwarden::supervise
