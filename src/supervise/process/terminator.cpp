#include "supervise/process/terminator.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <format>

#include "base/text.h"
#include "supervise/process/log.h"
#include "supervise/process/process_tree.h"

namespace cuwarden::supervise {
namespace {

// A longer interval between two updates means that the job was suspended, along with this process.
constexpr Duration kMaxUpdateInterval = 1s;

// Less than this within so many timeouts is a log, not a checkpoint.
constexpr uint64_t kMinCheckpointBytes = 1 << 20;
constexpr int kLoggingTimeouts = 5;

}  // namespace

std::vector<Process> Terminator::get_processes(State state) const {
  std::vector<Process> processes;
  for (const auto& [pid, target] : targets_) {
    if (target.state == state) processes.push_back(target.process);
  }
  return processes;
}

void Terminator::set_state(const std::vector<Process>& processes, State state) {
  for (const Process& process : processes) targets_[process.pid] = {process, state, Clock::now()};
  if (processes.empty() || state >= State::killed) return;
  idle_time_ = 0s;
  last_update_ = Clock::now();
}

void Terminator::defer_signal(const std::vector<Process>& processes, State state) {
  if (processes.empty()) return;
  set_state(processes, state);
  log_message(std::format("waiting for {} to exit; {} follows after {} without a write (--kill-timeout)",
                          format_all_processes(processes), state == State::awaiting_sigterm ? "SIGTERM" : "SIGKILL",
                          format_duration(kill_timeout_)));
}

void Terminator::report_signal(const std::vector<Process>& processes, int signal, std::string_view reason) const {
  if (processes.empty()) return;
  const std::string names = format_all_processes(processes);
  log_message(signal == SIGKILL
                  ? std::format("sent SIGKILL to {}: {}", names, reason)
                  : std::format("sent SIGTERM to {}; SIGKILL follows after {} without a write (--kill-timeout)", names,
                                format_duration(kill_timeout_)));
}

void Terminator::send_signal(const std::vector<Process>& processes, int signal, std::string_view reason) {
  std::vector<Process> signaled, forbidden;
  for (const Process& process : processes) {
    (kill(process.pid, signal) == 0 || errno != EPERM ? signaled : forbidden).push_back(process);
    if (process.is_stopped()) kill(process.pid, SIGCONT);
  }
  set_state(signaled, signal == SIGTERM ? State::awaiting_sigkill : State::killed);
  set_state(forbidden, State::unkillable);
  report_signal(signaled, signal, reason);
  report_unkillable(forbidden);
}

void Terminator::request_termination(const std::vector<Process>& processes) {
  std::vector<Process> terminating, interrupted, unsignaled;
  for (const Process& process : processes) {
    if (targets_.contains(process.pid)) continue;
    const uint64_t received = get_received_signals_ ? get_received_signals_(process) : 0;
    if ((received & get_signal_bit(SIGTERM)) != 0) {
      terminating.push_back(process);
    } else {
      const uint64_t ignored = parse_proc_field(read_proc_file(process.pid, "status"), "SigIgn", 16);
      ((received & ~ignored) != 0 ? interrupted : unsignaled).push_back(process);
    }
  }
  send_signal(unsignaled, SIGTERM);
  defer_signal(terminating, State::awaiting_sigkill);
  defer_signal(interrupted, State::awaiting_sigterm);
}

void Terminator::terminate_gpu_processes(GpuProcesses gpu_processes, std::vector<Process> launchers) {
  auto& [hung, active, forked] = gpu_processes;
  const auto is_hung = [&](const Process& process) {
    return std::ranges::count(gpu_processes.hung, process.pid, &Process::pid) > 0;
  };
  const auto is_awaited = [&](const Process& process) { return targets_.contains(process.pid); };
  // The launchers come first, so that none sees its child exit and starts the next step.
  std::erase_if(launchers, is_hung);
  request_termination(launchers);
  std::erase_if(hung, [&](const Process& process) {
    return is_awaited(process) && targets_[process.pid].state >= State::killed;
  });
  send_signal(hung, SIGKILL, "reported as hung");
  request_termination(active);
  std::erase_if(forked, is_awaited);
  defer_signal(forked, State::awaiting_sigterm);
}

void Terminator::terminate_job(const std::vector<Process>& job_processes) {
  if (std::exchange(terminates_whole_job_, true)) return;
  const auto has_signal = [&](const Process& process) {
    return targets_.contains(process.pid) || (get_received_signals_ && get_received_signals_(process) != 0);
  };
  if (std::ranges::any_of(job_processes, has_signal)) {
    send_signal(get_processes(State::awaiting_sigterm), SIGTERM);
    request_termination(job_processes);
    return;
  }
  // A signal to a process group also reaches a child that was forked after `job_processes` was listed.
  std::set<pid_t> groups;
  for (const Process& process : job_processes) groups.insert(getpgid(process.pid));
  for (const pid_t group : groups) {
    if (group > 1 && killpg(group, SIGTERM) == 0) killpg(group, SIGCONT);
  }
  set_state(job_processes, State::awaiting_sigkill);
  report_signal(job_processes, SIGTERM, "");
}

std::vector<Process> Terminator::find_writers(const std::vector<Process>& job_processes) const {
  std::vector<Process> writers;
  std::set<pid_t> writer_pids;
  for (const auto& [pid, target] : targets_) {
    if (target.state == State::unkillable) continue;
    writers.push_back(target.process);
    writer_pids.insert(pid);
  }
  for (const Process& process : job_processes) {
    if (writer_pids.contains(process.parent_pid) && writer_pids.insert(process.pid).second) writers.push_back(process);
  }
  return writers;
}

bool Terminator::send_due_signals(const std::vector<Process>& job_processes) {
  for (const Process& process : job_processes) {
    if (terminates_whole_job_) targets_.try_emplace(process.pid, Target{process, State::awaiting_sigkill});
  }
  std::erase_if(targets_, [](const auto& entry) { return !is_running(entry.second.process); });

  const Time now = Clock::now();
  const std::vector<Process> writers = find_writers(job_processes);
  const Duration interval = std::min(now - std::exchange(last_update_, now), kMaxUpdateInterval);
  const uint64_t new_bytes = written_bytes_.sample_increase(writers);
  idle_time_ = new_bytes > 0 ? 0s : idle_time_ + interval;
  // A process that only logs would otherwise never get its SIGTERM.
  logging_time_ += interval;
  logged_bytes_ += new_bytes;
  if (logged_bytes_ >= kMinCheckpointBytes || !get_processes(State::awaiting_sigkill).empty()) {
    logging_time_ = 0s;
    logged_bytes_ = 0;
  }
  if (logging_time_ / kLoggingTimeouts >= kill_timeout_) send_signal(get_processes(State::awaiting_sigterm), SIGTERM);
  if (idle_time_ >= kill_timeout_ && std::ranges::any_of(writers, is_syncing_files, &Process::pid)) idle_time_ = 0s;
  if (idle_time_ >= kill_timeout_) {
    send_signal(get_processes(State::awaiting_sigkill), SIGKILL,
                std::format("nothing was written for {}", format_duration(kill_timeout_)));
    send_signal(get_processes(State::awaiting_sigterm), SIGTERM);
  }

  std::vector<Process> survivors = get_processes(State::killed);
  std::erase_if(survivors,
                [&](const Process& process) { return now - targets_[process.pid].signal_time < kExitTimeout; });
  set_state(survivors, State::unkillable);
  report_unkillable(survivors);
  return get_processes(State::unkillable).size() < targets_.size();
}

}  // namespace cuwarden::supervise
