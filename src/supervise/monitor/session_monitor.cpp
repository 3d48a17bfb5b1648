#include "supervise/monitor/session_monitor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "diagnose/diagnose.h"
#include "incident/collect/collect.h"
#include "report/report.h"
#include "supervise/monitor/hang_capture.h"
#include "supervise/monitor/report_events.h"
#include "supervise/process/log.h"

namespace cuwarden::supervise {
namespace {

using incident::Trigger;

constexpr Duration kMinScanInterval = 50ms;
constexpr Duration kMaxScanInterval = 30s;
constexpr Duration kFaultPropagationDelay = 100ms;  // for the same failure to reach the other processes
constexpr Duration kSanitizerDrainDelay = 100ms;    // for the agent to record the access that caused a fault
constexpr Duration kXidReportDelay = 1s;            // the agent may report the same fault, in more detail
constexpr Duration kMaxIncidentWindow = 30s;
constexpr Duration kMinRecordedStall = 2s;  // short, because the machine may be freezing

constexpr int kXidChannelStopped = 43;
constexpr int kDiagnosticsBackoffFactor = 100;  // so that a flood of diagnostics cannot saturate a core

incident::ExitStatus decode_wait_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? incident::ExitStatus{.signal = WTERMSIG(wait_status)}
                                  : incident::ExitStatus{.code = WEXITSTATUS(wait_status)};
}

size_t count_severe_xids(const std::vector<incident::Xid>& xids) {
  return std::ranges::count_if(xids, [](const incident::Xid& xid) {
    return xid.owner != gpu::XidAttribution::other &&
           (xid.event.meaning.action != gpu::Action::none || is_warning(xid.event));
  });
}

// Returns the maximum interval between two polls while a process uses CUDA.
Duration get_poll_interval(const Options& options) {
  const Duration timeout = std::min(options.stall_notice, options.hang_timeout.value_or(1h));
  return std::clamp<Duration>(timeout / 4, 10ms, options.hang_timeout ? 200ms : 1s);
}

// A shorter suspension is negligible compared with --hang-timeout.
Duration get_max_refresh_interval(const Options& options) {
  return get_poll_interval(options) + std::clamp<Duration>(options.hang_timeout.value_or(1h) / 4, 100ms, 2s);
}

}  // namespace

SessionMonitor::SessionMonitor(const Options& options, const Session* session, pid_t root_pid)
    : options_(options),
      session_(session),
      root_pid_(root_pid),
      traces_(session != nullptr ? session->get_directory() : "", get_max_refresh_interval(options)),
      hang_detector_(root_pid, options.hang_timeout.value_or(options.stall_notice)),
      run_recorder_(options),
      reporter_(options, run_recorder_),
      next_scan_time_(Clock::now() + kMinScanInterval) {}

Duration SessionMonitor::compute_poll_timeout() const {
  const Time now = Clock::now();
  if (fault_detection_time_ || std::ranges::any_of(traces_, &TracedProcess::is_fault_deferred)) return 5ms;
  if (session_ == nullptr) return 1h;
  const Duration time_to_scan = next_scan_time_ - now;
  if (!xid_detection_time_ && !incident_window_start_ && std::ranges::none_of(traces_, &TracedProcess::alive))
    return time_to_scan;
  // A new context sends no notification, and most are created soon after their process starts.
  const Duration startup_interval = std::max<Duration>((now - last_new_trace_time_) / 2, 50ms);
  return std::min({time_to_scan, startup_interval, get_poll_interval(options_)});
}

void SessionMonitor::wait_for_event(int wake_fd, Duration timeout) {
  const int notification_fd = session_ != nullptr ? session_->get_notification_fd() : -1;
  std::array<pollfd, 4> sources{{{notification_fd, POLLIN},
                                 {wake_fd, POLLIN},
                                 {reporter_.get_self_test_fd(), POLLIN},
                                 {xid_monitor_ ? xid_monitor_->get_fd() : -1, POLLIN}}};
  poll(sources.data(), sources.size(),
       std::max<int64_t>(
           std::chrono::ceil<std::chrono::milliseconds>(std::min(compute_poll_timeout(), timeout)).count(), 0));
  std::array<char, 4096> notifications;
  while (sources[0].revents != 0 && read(notification_fd, notifications.data(), notifications.size()) > 0) continue;
}

void SessionMonitor::refresh_traces() {
  if (session_ == nullptr) return;
  traces_.refresh_statuses([&](const TracedProcess& traced) {
    last_new_trace_time_ = Clock::now();
    library_scanner_.scan_traced_process(traced);
  });
  for (const TracedProcess& traced : traces_) {
    for (const trace::Context& context : traced.status.contexts) {
      if (run_recorder_.record_gpu(context)) library_scanner_.add_gpu(context);
    }
  }
  close_expired_incident_window();
  traces_.prune_exited_processes();
}

bool SessionMonitor::is_cuda_in_use() const {
  return std::ranges::any_of(traces_, &TracedProcess::alive) || !library_scanner_.get_untraced_processes().empty();
}

void SessionMonitor::scan_processes() {
  if (Clock::now() >= next_scan_time_) {
    library_scanner_.scan_processes(list_descendants_fast(root_pid_));
    if (access(session_->get_directory().c_str(), F_OK) != 0 && !std::exchange(is_session_removed_, true)) {
      log_message(session_->get_directory().string() +
                  " was removed, as by systemd's RemoveIPC at logout. The job continues unmonitored");
    }
    next_scan_time_ = Clock::now() + std::clamp(run_recorder_.get_elapsed_time(), kMinScanInterval, kMaxScanInterval);
  }
  if (!is_cuda_in_use() || std::exchange(has_used_cuda_, true)) return;
  run_recorder_.record_cuda_use();
  xid_monitor_.emplace();
}

void SessionMonitor::poll_session() {
  if (session_ == nullptr) return;
  refresh_traces();
  scan_processes();
  if (is_fault_report_due()) report_fault();
  if (!fault_detection_time_ && !has_hang_) check_stalls();
  if (!fault_detection_time_ && !has_fault_ && !has_hang_)
    last_healthy_uptime_ = gpu::get_uptime() - kXidReportDelay / 1.0s;
  if (!fault_detection_time_ && !has_hang_) report_diagnostics();
  // Do not start a self-test until a job that is to be terminated has released the GPU.
  if (!should_terminate_job()) reporter_.poll_self_test();
}

std::vector<incident::Xid> SessionMonitor::collect_xids() {
  if (xid_monitor_) xid_events_ = xid_monitor_->get_events();
  // Dumping a hung kernel causes this Xid.
  if (has_hang_)
    std::erase_if(xid_events_, [](const gpu::XidEvent& event) { return event.code == kXidChannelStopped; });
  if (xid_events_.empty()) return {};
  run_recorder_.record_xids(xid_events_);
  gpu::JobIdentity job{.gpus = run_recorder_.get_run().outcome.gpus,
                       .faulted = has_fault_,
                       .has_host_pids = gpu::is_host_pid_namespace(),
                       .last_healthy_uptime = last_healthy_uptime_};
  std::ranges::copy(run_recorder_.get_run().gpu_addresses, std::back_inserter(job.gpus));
  for (const incident::JobProcess& process : build_job_info(Trigger::fault).processes) {
    job.pids.push_back(process.pid);
    job.process_names.push_back(process.name);
  }
  std::vector<incident::Xid> xids;
  xids.reserve(xid_events_.size());
  for (const gpu::XidEvent& event : xid_events_) xids.push_back({event, gpu::attribute_xid(event, job)});
  return xids;
}

void SessionMonitor::stop_xid_monitor() {
  if (xid_monitor_) xid_events_ = xid_monitor_->get_events();
  xid_monitor_.reset();
}

bool SessionMonitor::is_fault_report_due() {
  const Time now = Clock::now();
  if (xid_monitor_ && xid_monitor_->poll_events() && !xid_detection_time_ &&
      count_severe_xids(collect_xids()) > reported_xid_count_)
    xid_detection_time_ = now;
  if (!fault_detection_time_ && std::ranges::any_of(traces_, &TracedProcess::has_unreported_fault))
    fault_detection_time_ = now;
  if (!fault_detection_time_) return xid_detection_time_ && now - *xid_detection_time_ >= kXidReportDelay;
  if (std::ranges::any_of(traces_, &TracedProcess::is_dumping)) {
    last_dumping_time_ = now;
    return now - *fault_detection_time_ >= kDumpTimeout;
  }
  if (options_.settings.sanitize.is_any_enabled() &&
      now - std::max(last_dumping_time_, *fault_detection_time_) < kSanitizerDrainDelay)
    return false;
  const bool has_other_live_process = std::ranges::any_of(
      traces_, [](const TracedProcess& traced) { return traced.alive && traced.status.fault_time == 0; });
  return !has_other_live_process || now - *fault_detection_time_ >= kFaultPropagationDelay;
}

incident::Job SessionMonitor::build_job_info(Trigger trigger, Duration stall_timeout) {
  incident::Job job{.trigger = trigger,
                    .command = options_.command,
                    .start_time = run_recorder_.get_run().start_time,
                    .elapsed = run_recorder_.get_elapsed_time(),
                    .guarded = options_.settings.guard != trace::Guard::off,
                    .verified = traces_.get_verification_counters(),
                    .stall_timeout = stall_timeout,
                    .suppressions = options_.suppressions,
                    .processes = library_scanner_.get_untraced_processes()};
  for (const TracedProcess& traced : traces_) job.processes.push_back(traced.job_process);
  if (options_.settings.sanitize.is_any_enabled()) {
    job.sanitizer = traces_.read_sanitizer_coverage();
    job.sanitizer->checks = options_.settings.sanitize;
  }
  return job;
}

std::string SessionMonitor::publish_incident(incident::Incident incident, std::future<gpu::Inventory> inventory) {
  run_recorder_.add_history(incident.job, library_scanner_.get_versions(session_->get_driver_path()));
  if (xid_monitor_) xid_monitor_->poll_events();
  incident.machine.xids = collect_xids();
  reported_xid_count_ = count_severe_xids(incident.machine.xids);
  fault_detection_time_ = xid_detection_time_ = std::nullopt;
  if (!incident_window_start_) incident_window_start_ = Clock::now();
  return reporter_.publish_incident(std::move(incident), std::move(inventory));
}

void SessionMonitor::report_fault() {
  auto unreported = traces_ | std::views::filter(&TracedProcess::has_unreported_fault);
  for (const TracedProcess& traced : unreported) {
    has_fault_ = true;
    incident_window_start_ =
        std::min(incident_window_start_.value_or(Time::max()), to_time_point(traced.status.fault_time));
  }
  for (TracedProcess& traced : unreported) {
    traced.fault_state = is_in_incident_window(traced) ? FaultState::reported : FaultState::deferred;
  }
  auto inventory = start_inventory_query();
  publish_incident(incident::collect_incident(traces_.prepare_evidence_directory(), build_job_info(Trigger::fault)),
                   std::move(inventory));
}

// A process that started after the first fault did not fail because of it.
bool SessionMonitor::is_in_incident_window(const TracedProcess& traced) const {
  return to_time_point(traced.status.start_time) <= *incident_window_start_;
}

void SessionMonitor::close_expired_incident_window() {
  if (!incident_window_start_ || has_hang_) return;
  const bool has_unreported_fault = std::ranges::any_of(traces_, &TracedProcess::has_unreported_fault);
  const auto extends_window = [&](const TracedProcess& traced) {
    return is_in_incident_window(traced) && (has_unreported_fault ? traced.has_unreported_fault() : traced.alive);
  };
  if (Clock::now() - *incident_window_start_ < kMaxIncidentWindow && std::ranges::any_of(traces_, extends_window))
    return;
  if (!has_unreported_fault) report_late_accesses();
  incident_window_start_.reset();
  reporter_.close_incident_window();
  for (TracedProcess& traced : traces_) {
    if (traced.fault_state == FaultState::reported) traced.fault_state = FaultState::closed;
  }
}

void SessionMonitor::check_stalls() {
  const Duration min_duration =
      std::min({kMinRecordedStall, options_.stall_notice, options_.hang_timeout.value_or(1h)});
  Duration max_duration{};
  for (TracedProcess& traced : traces_) {
    const Duration duration = traced.stall ? traces_.get_refresh_time() - traced.stall->start_time : 0s;
    if (duration < min_duration) continue;
    if (!traced.stalled_operation) {
      traced.stalled_operation = find_stalled_operation(trace::read_snapshot(traced.path), traced.stall->stream);
      run_recorder_.record_stall(traced.stalled_operation->kernel);
    }
    if (!traced.stalled_operation->is_host_function) max_duration = std::max(max_duration, duration);
  }
  // A GPU that needs a reset may neither complete the work nor return an error.
  const bool should_terminate_hangs =
      options_.hang_timeout || (options_.stop_on_fault && run_recorder_.has_driver_fault());
  if (access((session_->get_directory() / kDumpRequestFile).c_str(), F_OK) == 0) {
    report_hang(1s);
  } else if (should_terminate_hangs && hang_detector_.mark_hung_processes(traces_)) {
    report_hang(options_.hang_timeout.value_or(options_.stall_notice));
  } else if (max_duration >= options_.stall_notice && !std::exchange(has_reported_stall_, true)) {
    print_to_stderr(report::render_text(diagnose::diagnose_incident(incident::collect_incident(
        traces_.prepare_evidence_directory(), build_job_info(Trigger::stall, options_.stall_notice)))));
  }
}

void SessionMonitor::report_hang(Duration stall_timeout) {
  has_hang_ = true;
  auto inventory = start_inventory_query();
  const std::string text = publish_incident(
      collect_hang_incident(session_->get_directory(), traces_, build_job_info(Trigger::hang, stall_timeout)),
      std::move(inventory));

  const fs::path request = session_->get_directory() / kDumpRequestFile;
  if (const Fd response{open(request.c_str(), O_WRONLY | O_CLOEXEC)}) write_all(response.get(), text, request);
  unlink(request.c_str());
}

// Reports what the agent detected without a failed call, such as a kernel near the watchdog's limit.
void SessionMonitor::report_diagnostics() {
  const Time start_time = Clock::now();
  if (start_time < next_diagnostics_time_) return;
  bool has_new_diagnostics = false;
  for (TracedProcess& traced : traces_)
    has_new_diagnostics |= std::exchange(traced.reported_diagnostic_count, traced.status.diagnostic_count) !=
                           traced.status.diagnostic_count;
  if (!has_new_diagnostics) return;
  // The job continues after a result mismatch, and may need all of the GPU's memory.
  if (traces_.get_verification_counters().unexplained != 0) reporter_.request_final_self_test();
  reporter_.publish_incident(
      incident::collect_incident(traces_.prepare_evidence_directory(), build_job_info(Trigger::ended)), {});
  next_diagnostics_time_ = start_time + (Clock::now() - start_time) * kDiagnosticsBackoffFactor;
  // An out-of-bounds write that only a canary detected also counts as a fault. One that --sanitize detected
  // does not stop the job.
  has_fault_ |= std::ranges::any_of(reporter_.get_cumulative_report().findings, [](const finding::Finding& finding) {
    return finding.kind == finding::Kind::out_of_bounds && finding.severity == finding::Severity::error &&
           !finding.is_from_sanitizer();
  });
}

// Reports what --sanitize recorded after the open window's incident was collected, since no later one includes it.
void SessionMonitor::report_late_accesses() {
  if (!options_.settings.sanitize.is_any_enabled() || !incident_window_start_ || has_hang_) return;
  next_diagnostics_time_ = {};
  report_diagnostics();
}

void SessionMonitor::flush_diagnostics() {
  next_diagnostics_time_ = {};
  poll_session();
  const size_t error_count = std::ranges::count(reporter_.get_cumulative_report().findings, finding::Severity::error,
                                                &finding::Finding::severity);
  write_report_event(options_.event_fd, ReportEvent::flushed,
                     std::exchange(flushed_error_count_, error_count) < error_count);
}

void SessionMonitor::record_exit(pid_t pid, int wait_status) {
  for (TracedProcess& traced : traces_) {
    if (traced.job_process.pid != pid || traced.job_process.exit) continue;
    traced.job_process.exit = decode_wait_status(wait_status);
    traced.job_process.terminated_by_supervisor = should_terminate_job() && traced.job_process.exit->signal != 0;
  }
}

void SessionMonitor::report_stopped_job() {
  refresh_traces();
  const std::string gpu_usage = describe_gpu_usage(traces_);
  if (!gpu_usage.empty())
    log_message("the job is stopped, and still holds " + gpu_usage + ". Terminate it to release that memory");
}

void SessionMonitor::flush_faults() {
  refresh_traces();
  if (std::ranges::any_of(traces_, &TracedProcess::is_dumping)) {
    wait_for_dumps(session_->get_directory());
    refresh_traces();
  }
  // The dump of a hang is also recorded as a fault.
  while (!has_hang_ && (is_fault_report_due() || fault_detection_time_ || xid_detection_time_)) {
    report_fault();
    if (std::ranges::none_of(traces_, &TracedProcess::is_fault_deferred)) break;
    close_expired_incident_window();
  }
}

void SessionMonitor::wait_for_self_test(int wake_fd, const std::function<bool()>& should_cancel) {
  refresh_traces();
  next_diagnostics_time_ = {};
  report_late_accesses();
  if (!has_hang_ && traces_.get_verification_counters().unexplained != 0) report_diagnostics();
  reporter_.record_job_end(traces_.get_verification_counters());
  while (!should_cancel() && reporter_.poll_self_test()) {
    std::array<pollfd, 2> sources{{{wake_fd, POLLIN}, {reporter_.get_self_test_fd(), POLLIN}}};
    poll(sources.data(), sources.size(), -1);
  }
}

Outcome SessionMonitor::finish_job(ExitConditions conditions, bool was_killed) {
  refresh_traces();
  incident::Job job = build_job_info(Trigger::ended);
  job.interrupted = conditions.interrupted;
  if (conditions.is_exit_known && !conditions.terminated_by_supervisor)
    job.exit = decode_wait_status(conditions.wait_status);
  const bool is_fully_reported = has_hang_ || incident_window_start_ || traces_.empty();
  if (!is_fully_reported && incident::should_collect_incident(traces_.prepare_evidence_directory(), job))
    publish_incident(incident::collect_incident(traces_.prepare_evidence_directory(), job), {});
  reporter_.finish_report(job, collect_xids(), traces_.get_coverage());

  conditions.faulted = has_fault_;
  conditions.hung = has_hang_;
  conditions.has_error_finding = reporter_.get_cumulative_report().has_error();
  Outcome outcome = compute_outcome(conditions);
  outcome.gpus = run_recorder_.get_run().outcome.gpus;
  add_first_finding(outcome, reporter_.get_cumulative_report());
  run_recorder_.finish_run(outcome,
                           last_new_trace_time_ == Time() ? EnvironmentVersions()
                                                          : library_scanner_.get_versions(session_->get_driver_path()),
                           was_killed && !reporter_.has_tested_gpus());
  return outcome;
}

}  // namespace cuwarden::supervise
