#include "supervise/attach.h"

#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <unistd.h>

#include <format>

#include "base/json.h"
#include "supervise/monitor/gpu_processes.h"
#include "supervise/monitor/output_directory.h"
#include "supervise/monitor/session_monitor.h"
#include "supervise/process/inherited_descriptors.h"
#include "supervise/process/process_tree.h"
#include "supervise/process/signal_state.h"
#include "supervise/process/terminator.h"
#include "supervise/sanitizer_validation.h"
#include "supervise/supervisor.h"

namespace cuwarden::supervise {

constexpr long kPidfdOpenSyscall = 434;  // missing from older headers

void attach_to_process(pid_t pid, Options options, bool is_output_shared) {
  const std::optional<Process> process = read_process(pid);
  if (!process)
    throw std::runtime_error(std::format("cannot monitor process {}: there is no process with that PID", pid));
  const auto is_alive = [&] { return is_running(*process); };
  const ProcessLister list_processes = [&] {
    std::vector<Process> job_processes = is_alive() ? list_descendants(pid) : std::vector<Process>();
    if (is_alive()) job_processes.insert(job_processes.begin(), *process);
    std::erase_if(job_processes,
                  [](const Process& other) { return other.pid == getpid() || other.parent_pid == getpid(); });
    return job_processes;
  };
  options.command = read_proc_strings(pid, "cmdline");
  while (!options.command.empty() && options.command.back().empty()) options.command.pop_back();  // a title's padding
  if (options.command.empty()) options.command = {process->name};
  validate_sanitizer(options);
  // The monitor of the previous script briefly outlives that script.
  const OutputDirectory output_directory(options.output_directory, 500ms, is_output_shared);
  options.output_directory = output_directory.get_path();

  // A notebook sends its interrupt to the whole process group.
  setsid();
  reserve_standard_streams();
  const SignalState signal_state([] {});
  const sigset_t wake_signals = make_signal_set({SIGTERM, SIGALRM, SIGUSR1});
  const Fd signal_fd(signalfd(-1, &wake_signals, SFD_NONBLOCK | SFD_CLOEXEC));
  const Fd pid_fd(static_cast<int>(syscall(kPidfdOpenSyscall, pid, 0)));
  const Fd epoll_fd(epoll_create1(EPOLL_CLOEXEC));
  for (const int source : {signal_fd.get(), pid_fd.get()}) {
    epoll_event event{.events = EPOLLIN};
    epoll_ctl(epoll_fd.get(), EPOLL_CTL_ADD, source, &event);
  }
  // Kernels before 5.3 have no pidfd, and notify only a parent of an exit.
  const itimerval poll_timer{.it_interval = {.tv_usec = 500'000}, .it_value = {.tv_usec = 500'000}};
  setitimer(ITIMER_REAL, &poll_timer, nullptr);
  bool has_sigterm = false;
  bool has_flush_request = false;
  const auto has_received_sigterm = [&] {
    for (signalfd_siginfo signal{}; read(signal_fd.get(), &signal, sizeof signal) > 0;) {
      has_sigterm |= signal.ssi_signo == SIGTERM;
      has_flush_request |= signal.ssi_signo == SIGUSR1;
    }
    return has_sigterm;
  };

  const Session session(pid, options);
  SessionMonitor monitor(options, &session, pid);
  monitor.postpone_library_scan(2s);  // it may have mapped the real driver, but not yet the agent
  set_process_title(kSupervisorTitle);
  write_all(STDOUT_FILENO, to_json(session.get_variables()).to_string() + "\n", "standard output");
  release_inherited_descriptors();
  remove_stale_sessions(session.get_directory().parent_path());

  while (!has_received_sigterm() && is_alive() && !monitor.should_terminate_job()) {
    if (std::exchange(has_flush_request, false)) monitor.flush_diagnostics();
    monitor.wait_for_event(epoll_fd.get(), Duration::max());
    monitor.poll_session();
  }
  const std::set<pid_t> gpu_parent_pids = get_parent_pids(monitor.get_traces());
  monitor.flush_faults();
  if (monitor.should_terminate_job()) {
    Terminator terminator(options.kill_timeout);
    const std::vector<Process> processes = list_processes();
    const GpuProcesses gpu_processes = find_gpu_processes(processes, monitor.get_traces());
    terminator.terminate_gpu_processes(gpu_processes, find_launchers(processes, gpu_parent_pids, pid, 0));
    while (terminator.send_due_signals(list_processes())) {
      // After sending SIGTERM to the monitor, the process waits for it in an exit handler.
      if (has_received_sigterm()) terminator.release_process(pid);
      std::this_thread::sleep_for(Terminator::kUpdateInterval);
    }
  }
  monitor.wait_for_self_test(signal_fd.get(), has_received_sigterm);
  monitor.finish_job({.is_exit_known = false}, false);
}

}  // namespace cuwarden::supervise
