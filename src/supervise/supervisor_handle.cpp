#include "supervise/supervisor_handle.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <format>

#include "supervise/monitor/traced_processes.h"
#include "supervise/process/log.h"
#include "supervise/process/process_tree.h"

namespace cuwarden::supervise {
namespace {

constexpr Duration kDumpTimeoutBeforeKill = 5s;
constexpr Duration kSupervisorExitTimeout = 6s;

}  // namespace

// Orphans are reparented to this process if it is PID 1, or once the supervisor has exited.
void SupervisorHandle::reap_children() {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
    if (pid == shared_state_.program_pid && WIFSTOPPED(status)) {
      shared_state_.stop_signal = WSTOPSIG(status);
      ++shared_state_.stop_count;
    }
    if (WIFSTOPPED(status)) continue;
    if (pid == shared_state_.program_pid) shared_state_.wait_status = status;
    if (pid != supervisor_pid_) continue;
    supervisor_pid_ = 0;
    if (shared_state_.finished) continue;
    log_message(std::format("the supervisor exited early ({}). The job continues unmonitored",
                            WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "an error"));
  }
}

bool SupervisorHandle::is_attempt_over() const {
  if (supervisor_pid_ == 0 && (shared_state_.finished || !shared_state_.is_program_running())) return true;
  if (Clock::now() < kill_deadline_) return false;
  if (supervisor_pid_ != 0) kill(supervisor_pid_, SIGKILL);
  return true;
}

void SupervisorHandle::notify_interrupt() const {
  shared_state_.interrupted = true;
  if (supervisor_pid_ != 0) kill(supervisor_pid_, SIGCHLD);
}

void SupervisorHandle::wait_for_session_dumps(const std::function<bool()>& should_cancel) const {
  if (session_ != nullptr) wait_for_dumps(session_->get_directory(), should_cancel);
}

void SupervisorHandle::kill_job() {
  shared_state_.kill_requested = true;
  notify_interrupt();
  // The supervisor does this too, but it may be busy, or have crashed.
  wait_for_session_dumps([deadline = Clock::now() + kDumpTimeoutBeforeKill] { return Clock::now() > deadline; });
  const std::vector<Process> processes =
      supervisor_pid_ != 0 ? list_job_processes(supervisor_pid_) : list_descendants(getpid());
  for (const Process& process : processes) kill(process.pid, SIGKILL);
  if (!processes.empty()) log_message("sent SIGKILL to " + format_all_processes(processes));
  kill_deadline_ = Clock::now() + kSupervisorExitTimeout;
}

Outcome SupervisorHandle::get_outcome() const {
  if (shared_state_.finished) return parse_outcome(shared_state_.outcome_json.data());
  if (shared_state_.program_pid == 0) return {};
  return compute_outcome(
      {.wait_status = shared_state_.is_program_running() ? SIGKILL : shared_state_.wait_status.load(),
       .faulted = shared_state_.faulted,
       .interrupted = shared_state_.interrupted,
       .kill_requested = shared_state_.kill_requested});
}

}  // namespace cuwarden::supervise
