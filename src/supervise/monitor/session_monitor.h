// Monitors a session and reports its faults, stalls and hangs. Need not be the job's parent, and sends no signals.
#pragma once

#include "gpu/device/xid_monitor.h"
#include "supervise/monitor/hang_detector.h"
#include "supervise/monitor/library_scanner.h"
#include "supervise/monitor/reporter.h"
#include "supervise/process/outcome.h"
#include "supervise/session/session.h"

namespace cuwarden::supervise {

class SessionMonitor {
 public:
  // `session` is null for a job that runs unmonitored. The job's processes are `root_pid` and its descendants.
  SessionMonitor(const Options& options, const Session* session, pid_t root_pid);

  // Sleeps until poll_session() is due, `wake_fd` is readable, or `timeout` expires. Uses almost no CPU time while the
  // job has no CUDA process.
  void wait_for_event(int wake_fd, Duration timeout);

  // Reads the session's traces, and prints the reports that are due.
  void poll_session();

  // Returns true if the options require the job to be terminated. Never reverts to false.
  bool should_terminate_job() const {
    return has_hang_ || (has_fault_ && (options_.stop_on_fault || options_.retries > 0));
  }
  bool has_fault() const { return has_fault_; }
  bool has_hang() const { return has_hang_; }
  bool is_cuda_in_use() const;
  const TracedProcesses& get_traces() const { return traces_; }

  // Terminates the Xid helper, which is a child of this process.
  void stop_xid_monitor();

  void postpone_library_scan(Duration delay) { next_scan_time_ = Clock::now() + delay; }
  void record_exit(pid_t pid, int wait_status);
  void report_stopped_job();

  // Reports pending faults without the usual delay. Call before signaling the job's processes or leaving them running.
  void flush_faults();

  // Reports the agents' diagnostics without the usual delay, and then writes ReportEvent::flushed.
  void flush_diagnostics();

  // Blocks while the GPU's self-test runs, or until `should_cancel` returns true. `should_cancel` must drain `wake_fd`.
  void wait_for_self_test(int wake_fd, const std::function<bool()>& should_cancel);

  // Writes the final report and the history of a finished job. `was_killed` if its GPU processes were terminated by
  // force.
  Outcome finish_job(ExitConditions conditions, bool was_killed);

 private:
  void refresh_traces();
  void scan_processes();
  bool is_fault_report_due();
  void report_fault();
  void check_stalls();
  void report_hang(Duration stall_timeout);
  bool is_in_incident_window(const TracedProcess& traced) const;
  void close_expired_incident_window();
  void report_diagnostics();
  void report_late_accesses();
  Duration compute_poll_timeout() const;

  incident::Job build_job_info(incident::Trigger trigger, Duration stall_timeout = {});
  std::vector<incident::Xid> collect_xids();
  std::string publish_incident(incident::Incident incident, std::future<gpu::Inventory> inventory);

  const Options& options_;
  const Session* session_;
  pid_t root_pid_;
  TracedProcesses traces_;
  HangDetector hang_detector_;
  LibraryScanner library_scanner_;
  RunRecorder run_recorder_;
  Reporter reporter_;
  std::optional<gpu::XidMonitor> xid_monitor_;
  std::vector<gpu::XidEvent> xid_events_;
  double last_healthy_uptime_ = 0;  // a value of gpu::get_uptime()

  bool has_used_cuda_ = false;
  bool has_fault_ = false;
  bool has_hang_ = false;
  bool has_reported_stall_ = false;
  bool is_session_removed_ = false;
  size_t reported_xid_count_ = 0;
  size_t flushed_error_count_ = 0;
  std::optional<Time> fault_detection_time_, xid_detection_time_;  // set from detection until the report
  std::optional<Time> incident_window_start_;                      // set while an incident window is open
  Time next_scan_time_;
  Time last_new_trace_time_{};
  Time next_diagnostics_time_{};
  Time last_dumping_time_{};
};

}  // namespace cuwarden::supervise
