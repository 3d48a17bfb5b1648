#include "supervise/supervisor.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/secrets.h"
#include "supervise/monitor/gpu_processes.h"
#include "supervise/monitor/session_monitor.h"
#include "supervise/process/background_monitor.h"
#include "supervise/process/inherited_descriptors.h"
#include "supervise/process/log.h"
#include "supervise/process/process_tree.h"
#include "supervise/process/terminator.h"
#include "supervise/received_signals.h"

namespace cuwarden::supervise {
namespace {

constexpr Duration kExitGracePeriod = 150ms;  // for processes that exit by themselves after the program

class Supervisor {
 public:
  explicit Supervisor(const AttemptContext& attempt)
      : attempt_(attempt),
        shared_state_(attempt.shared_state),
        list_job_processes_([supervisor_pid = getpid()] { return list_job_processes(supervisor_pid); }),
        monitor_(attempt.options, attempt.session, getpid()) {
    const sigset_t sigchld_mask = make_signal_set({SIGCHLD});
    sigchld_fd_ = Fd(signalfd(-1, &sigchld_mask, SFD_NONBLOCK | SFD_CLOEXEC));
    if (!sigchld_fd_) throw_errno("cannot create a signalfd for SIGCHLD");
  }

  Outcome run_attempt() {
    const auto program_pid =
        spawn_program(attempt_.options.command, attempt_.variables, attempt_.signal_state, attempt_.is_batch_job);
    if (!program_pid) {
      log_message("cannot run " + mask_secrets(attempt_.options.command).front() + ": " +
                  program_pid.error().message());
      return {.status =
                  program_pid.error() == std::errc::no_such_file_or_directory ? kExitNotFound : kExitCannotExecute};
    }
    shared_state_.program_pid = *program_pid;
    job_session_ = getsid(shared_state_.program_pid);
    if (attempt_.is_batch_job)
      reap_children();  // consumes the SIGCHLD of the process that created the job's session
    else
      detach_from_caller();
    while (is_program_running() && !is_job_terminating()) {
      wait_for_event(Duration::max());
      reap_children();
      if (is_program_running()) run_monitor_step(&SessionMonitor::poll_session);
    }
    while (attempt_.is_batch_job && shared_state_.wait_status == 0 && !is_job_terminating() && has_background_work()) {
      wait_for_event(BackgroundMonitor::kPollInterval);
      run_monitor_step(&SessionMonitor::poll_session);
    }
    return finish_attempt();
  }

 private:
  bool is_program_running() const { return shared_state_.wait_status == SharedJobState::kRunning; }
  bool is_proxy_alive() const { return getppid() == attempt_.proxy_pid; }
  bool must_kill_job() const {
    return shared_state_.kill_requested || (!is_proxy_alive() && !shared_state_.proxy_crashed);
  }
  bool is_batch_job_stopped() const { return attempt_.is_batch_job && shared_state_.interrupted; }
  bool is_job_terminating() const {
    return must_kill_job() || is_batch_job_stopped() || monitor_.should_terminate_job();
  }

  void signal_proxy_process(int signal) const {
    if (is_proxy_alive()) kill(attempt_.proxy_pid, signal);
  }

  // If the monitor throws, the job's processes must still be reaped and terminated.
  void run_monitor_step(void (SessionMonitor::*step)()) {
    if (is_monitoring_)
      is_monitoring_ =
          run_best_effort("monitoring stopped; the job continues unmonitored", [&] { (monitor_.*step)(); });
    shared_state_.faulted = monitor_.has_fault();
  }

  void wait_for_event(Duration timeout) {
    if (is_monitoring_)
      monitor_.wait_for_event(sigchld_fd_.get(), timeout);
    else
      wait_for_sigchld(timeout);
  }

  void wait_for_sigchld(Duration timeout) const {
    pollfd poll_entry{.fd = sigchld_fd_.get(), .events = POLLIN};
    poll(&poll_entry, 1, std::min<Duration>(timeout, 1h) / 1ms);
  }

  // Runs concurrently with the program's start-up.
  void detach_from_caller() const {
    setsid();
    signal_proxy_process(SIGCHLD);
    set_process_title(kSupervisorTitle);
    release_inherited_descriptors();
    if (attempt_.session != nullptr) remove_stale_sessions(attempt_.session->get_directory().parent_path());
  }

  // Returns true if a child remains.
  bool reap_children() {
    signalfd_siginfo signal_info{};
    while (read(sigchld_fd_.get(), &signal_info, sizeof signal_info) > 0) continue;
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0) {
      if (WIFEXITED(status) || WIFSIGNALED(status)) monitor_.record_exit(pid, status);
      if (pid == shared_state_.program_pid && is_program_running()) handle_program_status(status);
    }
    return pid == 0;
  }

  void handle_program_status(int status) {
    if (WIFSTOPPED(status)) {
      run_monitor_step(&SessionMonitor::report_stopped_job);
      shared_state_.stop_signal = WSTOPSIG(status);
      ++shared_state_.stop_count;
      signal_proxy_process(SIGCHLD);
      return;
    }
    if (!WIFCONTINUED(status)) shared_state_.wait_status = status;
    if (shared_state_.stop_signal.exchange(0) != 0) signal_proxy_process(SIGCONT);
  }

  // Scans /proc only if a child of the job remains.
  std::vector<Process> list_processes() {
    return reap_children() && has_job_children() ? list_job_processes_() : std::vector<Process>();
  }

  std::vector<Process> wait_for_job_processes(Duration timeout) {
    std::vector<Process> remaining_processes;
    wait_until([&] { return (remaining_processes = list_processes()).empty(); }, timeout);
    return remaining_processes;
  }

  BackgroundMonitor& get_background_monitor(const std::vector<Process>& processes) {
    if (!background_) background_.emplace(processes, job_session_, !monitor_.get_traces().empty());
    return *background_;
  }

  // For a batch job whose shell has succeeded. It keeps its GPUs for as long as a background process may use them.
  bool has_background_work() {
    if (!reap_children() || !has_job_children()) return false;
    const bool has_live_trace = is_monitoring_ && std::ranges::any_of(monitor_.get_traces(), &TracedProcess::alive);
    const std::vector<Process> processes =
        has_live_trace && has_reported_background_ ? std::vector<Process>() : list_job_processes_();
    BackgroundMonitor& background = get_background_monitor(processes);
    if (!has_live_trace && find_gpu_processes(processes, monitor_.get_traces()).active.empty()) {
      for (const TracedProcess& traced : monitor_.get_traces())
        background.record_gpu_use(to_time_point(traced.status.start_time));
      background.sample_activity(processes);
      return background.may_start_cuda(processes);
    }
    background.record_gpu_use(Clock::now());
    if (!std::exchange(has_reported_background_, true)) {
      log_message("the shell has exited; the job continues until its GPU processes exit. Running: " +
                  format_first_processes(processes));
    }
    return true;
  }

  // Terminates the processes of a failed or stopped job that docs/hangs.md lists, and waits for them. Returns true if
  // one of them held a GPU.
  bool terminate_processes(const std::set<pid_t>& gpu_parent_pids) {
    ReceivedSignals received(attempt_);
    Terminator terminator(attempt_.options.kill_timeout,
                          [&](const Process& process) { return received.get_mask(process); });
    bool held_gpu = false;
    for (Duration interval = 1ms; !must_kill_job(); interval = std::min(interval * 2, Terminator::kUpdateInterval)) {
      run_monitor_step(&SessionMonitor::flush_faults);
      const std::vector<Process> processes = list_processes();
      const GpuProcesses gpu_processes = find_gpu_processes(processes, monitor_.get_traces());
      held_gpu |= !gpu_processes.empty();
      if (is_batch_job_stopped()) {
        terminator.terminate_job(processes);
      } else {
        terminator.terminate_gpu_processes(
            gpu_processes, monitor_.should_terminate_job()
                               ? find_launchers(processes, gpu_parent_pids, shared_state_.program_pid, job_session_)
                               : std::vector<Process>());
      }
      const bool may_acquire_gpu = attempt_.is_batch_job && !is_batch_job_stopped() &&
                                   get_background_monitor(processes).may_start_cuda(processes);
      if (!terminator.send_due_signals(processes) && !may_acquire_gpu) break;
      wait_for_sigchld(interval);
    }
    return held_gpu;
  }

  // If /proc lists no processes, only the program's pid is known.
  void terminate_unlisted_program() {
    const auto has_exited = [&] { return !reap_children() || !is_program_running(); };
    if (has_exited() || read_process(shared_state_.program_pid)) return;
    if (!must_kill_job() && kill(shared_state_.program_pid, SIGTERM) == 0) {
      log_message("sent SIGTERM to " + std::to_string(shared_state_.program_pid));
      wait_until([&] { return has_exited() || must_kill_job(); }, attempt_.options.kill_timeout);
    }
    if (!has_exited() && kill(shared_state_.program_pid, SIGKILL) == 0)
      log_message("sent SIGKILL to " + std::to_string(shared_state_.program_pid));
    wait_until(has_exited, kExitGracePeriod);
  }

  Outcome finish_attempt() {
    const std::set<pid_t> gpu_parent_pids = get_parent_pids(monitor_.get_traces());
    run_monitor_step(&SessionMonitor::flush_faults);
    const auto is_urgent = [&] { return must_kill_job() || is_batch_job_stopped(); };
    // A program is usually exiting after a fault, and should keep its own message and status.
    if (!is_urgent() && is_program_running())
      wait_until([&] { return !reap_children() || !is_program_running(); }, kExitGracePeriod);
    const bool terminated_by_supervisor = is_program_running() && !is_batch_job_stopped();
    const bool failed =
        shared_state_.wait_status != 0 || shared_state_.interrupted || monitor_.has_fault() || monitor_.has_hang();

    if (!failed) monitor_.stop_xid_monitor();
    std::vector<Process> remaining_processes =
        wait_for_job_processes(is_urgent() || terminated_by_supervisor ? 0s : kExitGracePeriod);
    bool has_terminated_gpu_process = false;
    if (!remaining_processes.empty() && !failed) run_monitor_step(&SessionMonitor::flush_faults);
    if (!remaining_processes.empty() && failed) has_terminated_gpu_process = terminate_processes(gpu_parent_pids);
    if (!remaining_processes.empty() && must_kill_job()) {
      has_terminated_gpu_process |= monitor_.is_cuda_in_use();
      kill_processes(list_job_processes_);
    } else if (!remaining_processes.empty()) {
      remaining_processes = list_processes();
      if (!remaining_processes.empty())
        log_message("left running by the job: " + format_first_processes(remaining_processes));
    }
    if (is_program_running()) terminate_unlisted_program();
    const int status = is_program_running() ? SIGKILL : shared_state_.wait_status.load();
    shared_state_.wait_status = status;

    monitor_.wait_for_self_test(sigchld_fd_.get(), [&] {
      reap_children();
      return shared_state_.interrupted || must_kill_job();
    });
    const bool was_killed = terminated_by_supervisor || has_terminated_gpu_process ||
                            compute_outcome({.wait_status = status}).status == 128 + SIGKILL;
    return monitor_.finish_job({.wait_status = status,
                                .terminated_by_supervisor = terminated_by_supervisor,
                                .interrupted = shared_state_.interrupted || must_kill_job(),
                                .kill_requested = shared_state_.kill_requested},
                               was_killed);
  }

  const AttemptContext& attempt_;
  SharedJobState& shared_state_;
  ProcessLister list_job_processes_;
  SessionMonitor monitor_;
  Fd sigchld_fd_;
  bool is_monitoring_ = true;
  pid_t job_session_ = 0;
  bool has_reported_background_ = false;
  std::optional<BackgroundMonitor> background_;
};

}  // namespace

void initialize_supervisor() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  prctl(PR_SET_PDEATHSIG, SIGCHLD);
}

void supervise_attempt(const AttemptContext& attempt) {
  const bool succeeded = run_best_effort("the supervisor failed", [&] {
    const std::string line = to_json_line(Supervisor(attempt).run_attempt());
    auto& outcome_json = attempt.shared_state.outcome_json;
    outcome_json[line.copy(outcome_json.data(), outcome_json.size() - 1)] = '\0';
  });
  if (!succeeded) _exit(kExitInternalError);
}

void run_supervisor(const AttemptContext& attempt) {
  initialize_supervisor();
  supervise_attempt(attempt);
  attempt.shared_state.finished = true;
  if (attempt.session != nullptr && getppid() != attempt.proxy_pid) attempt.session->remove_directory();
  _exit(0);
}

}  // namespace cuwarden::supervise
