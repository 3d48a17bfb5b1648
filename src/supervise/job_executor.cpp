#include "supervise/job_executor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "supervise/process/inherited_descriptors.h"
#include "supervise/process/job_request.h"
#include "supervise/process/process_list.h"
#include "supervise/process/terminator.h"
#include "supervise/retries.h"
#include "supervise/supervisor.h"
#include "supervise/supervisor_handle.h"

namespace cuwarden::supervise {
namespace {

// Short, since the session caches the driver's path, and `inspect` reports the supervisor's age as the job's.
constexpr Duration kSupervisorReusePeriod = 1s;
constexpr const char* kIdleTitle = "cuw-idle";  // `inspect` ignores this title

void set_variables(const EnvironmentVariables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

void redirect_output(const Fd& file) {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(file.get(), stream);
}

class ScopedStderrRedirect {
 public:
  explicit ScopedStderrRedirect(const Fd& log) { dup2(log.get(), STDERR_FILENO); }
  ~ScopedStderrRedirect() { dup2(saved_stderr_.get(), STDERR_FILENO); }

 private:
  Fd saved_stderr_{fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)};
};

}  // namespace

JobExecutor::JobExecutor(Options options) : options_(std::move(options)) { reserve_standard_streams(); }

Outcome JobExecutor::execute_job(const JobSpec& job, const Fd& log, const WaitCallback& wait) {
  const ScopedStderrRedirect stderr_redirect(log);
  set_variables(job.variables);
  options_.command = job.command;
  options_.output_directory = job.output_directory;
  ensure_supervisor(log);
  return run_with_retries(options_, [&](const Options& options, int retry_index) {
    if (retry_index > 0) ensure_supervisor(log);
    new (shared_state_.get()) SharedJobState;
    JobRequest request{session_ ? session_->get_directory() : "", options.output_directory, job.command, job.variables};
    request.variables["CUWARDEN_ATTEMPT"] = std::to_string(job.first_attempt + retry_index);
    if (!send_job_request(socket_, request, log)) socket_ = Fd();  // EOF makes the supervisor exit
    AttemptResult result{.outcome = wait_for_outcome(wait), .interrupted = shared_state_->interrupted};
    const bool is_reusable = shared_state_->has_no_children && result.outcome.exit_reason == ExitReason::exited &&
                             result.outcome.gpus.empty();
    if (!is_reusable || Clock::now() >= reuse_deadline_) stop_supervisor();
    return result;
  });
}

void JobExecutor::ensure_supervisor(const Fd& log) {
  if (supervisor_pid_ != 0 && waitpid(supervisor_pid_, nullptr, WNOHANG) != 0) supervisor_pid_ = 0;
  if (supervisor_pid_ != 0 && Clock::now() < reuse_deadline_ && session_ && session_->rename_directory_for_reuse())
    return;
  stop_supervisor();
  session_ = try_create_session(options_);
  std::array<int, 2> socket_fds{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds.data()) != 0) throw_errno("cannot start a job");
  Fd parent_socket(socket_fds[0]);
  const Fd child_socket(socket_fds[1]);
  const pid_t proxy_pid = getpid();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t supervisor_pid = fork();
  if (supervisor_pid < 0) throw_errno("cannot start a job");
  if (supervisor_pid == 0) {
    close(parent_socket.get());
    close(log.get());
    serve_job_requests(child_socket, proxy_pid);
  }
  supervisor_pid_ = supervisor_pid;
  socket_ = std::move(parent_socket);
  reuse_deadline_ = Clock::now() + kSupervisorReusePeriod;
}

void JobExecutor::stop_supervisor() {
  prctl(PR_SET_CHILD_SUBREAPER, 0);  // do not adopt a daemon that the job left running
  if (const pid_t supervisor_pid = std::exchange(supervisor_pid_, 0); supervisor_pid != 0) {
    kill(supervisor_pid, SIGKILL);
    waitpid(supervisor_pid, nullptr, 0);
  }
  socket_ = Fd();
  session_.reset();
}

void JobExecutor::serve_job_requests(const Fd& socket, pid_t proxy_pid) noexcept {
  setsid();
  initialize_supervisor();
  set_process_title(kSupervisorTitle);
  const sigset_t empty_mask = make_signal_set({});
  sigprocmask(SIG_SETMASK, &empty_mask, nullptr);
  const SignalState signal_state([] {});
  // The proxy's standard streams must be closed when the proxy exits.
  const Fd null(open("/dev/null", O_RDONLY | O_CLOEXEC));
  dup2(null.get(), STDIN_FILENO);
  redirect_output(null);
  if (session_) remove_stale_sessions(session_->get_directory().parent_path());

  for (;;) {
    prctl(PR_SET_NAME, kIdleTitle);
    std::optional<ReceivedJobRequest> received = receive_job_request(socket);
    if (!received) break;
    const JobRequest& request = received->request;
    prctl(PR_SET_NAME, kSupervisorTitle);
    redirect_output(std::exchange(received->log, Fd()));
    set_variables(request.variables);
    options_.command = request.command;
    options_.output_directory = request.output_directory;
    if (session_) session_->set_directory(request.session_directory);
    supervise_attempt({.options = options_,
                       .signal_state = signal_state,
                       .shared_state = *shared_state_,
                       .session = session_.get(),
                       .variables = session_ ? session_->get_variables() : EnvironmentVariables(),
                       .is_batch_job = true,
                       .proxy_pid = proxy_pid});
    redirect_output(null);
    shared_state_->has_no_children = waitpid(-1, nullptr, WNOHANG) < 0;
    shared_state_->finished = true;
    if (getppid() == proxy_pid) kill(proxy_pid, SIGCHLD);
  }
  session_.reset();
  _exit(0);
}

Outcome JobExecutor::wait_for_outcome(const WaitCallback& wait) {
  SharedJobState& shared_state = *shared_state_;
  SupervisorHandle supervisor(shared_state, session_.get(), supervisor_pid_);
  while (!shared_state.finished && !supervisor.is_attempt_over()) {
    if (wait() && !shared_state.interrupted) supervisor.notify_interrupt();
    supervisor.reap_children();
    if (!shared_state.interrupted || supervisor_pid_ != 0) continue;
    // The supervisor, which would terminate the job, has crashed.
    Terminator terminator(options_.kill_timeout);
    terminator.terminate_job(list_descendants(getpid()));
    for (; terminator.send_due_signals(list_descendants(getpid())); supervisor.reap_children()) wait();
    break;
  }
  const bool is_supervisor_lost = !shared_state.finished && shared_state.program_pid == 0;
  return is_supervisor_lost ? Outcome{.exit_reason = ExitReason::unfinished} : supervisor.get_outcome();
}

}  // namespace cuwarden::supervise
