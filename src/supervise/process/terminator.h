// Terminates processes without losing their work: each gets SIGTERM at most once, and SIGKILL only after
// --kill-timeout without a write. Every process that gets a signal is named on standard error.
//
// A write by any awaited process or its descendants restarts the timeout for all of them, because ranks wait at a
// barrier while one of them writes the checkpoint, and a shell's trap waits for its commands.
#pragma once

#include <functional>

#include "supervise/process/clock.h"
#include "supervise/process/resource_usage.h"

namespace cuwarden::supervise {

struct GpuProcesses {
  std::vector<Process> hung;    // reported as hung
  std::vector<Process> active;  // the others that initialized CUDA
  std::vector<Process> forked;  // never initialized CUDA, but inherited an open GPU, which keeps its memory allocated

  bool empty() const { return hung.empty() && active.empty() && forked.empty(); }
};

class Terminator {
 public:
  // Returns the termination signals that a process received from others, as a mask of get_signal_bit().
  using GetReceivedSignals = std::function<uint64_t(const Process&)>;

  // The interval at which the caller should call send_due_signals().
  static constexpr Duration kUpdateInterval = 100ms;

  explicit Terminator(Duration kill_timeout, GetReceivedSignals get_received_signals = {})
      : kill_timeout_(kill_timeout), get_received_signals_(std::move(get_received_signals)) {}

  // Kills the hung processes, and sends SIGTERM to `launchers` and the active processes, unless they are awaited
  // already. A forked process may be writing its parent's checkpoint, so it gets SIGTERM only after the timeout. So
  // does one that is handling another termination signal, such as Ctrl+C.
  void terminate_gpu_processes(GpuProcesses gpu_processes, std::vector<Process> launchers);

  // Sends SIGTERM to all of `job_processes`, which must share no process group with others. A process that starts
  // later may belong to a signal handler, so it is awaited but gets no SIGTERM.
  void terminate_job(const std::vector<Process>& job_processes);

  // Stops waiting for `pid`, which then gets no further signal.
  void release_process(pid_t pid) { targets_.erase(pid); }

  // Sends the signals that are due, without blocking. Returns true while a process is awaited. `job_processes` must
  // list parents before their children.
  bool send_due_signals(const std::vector<Process>& job_processes);

 private:
  enum class State { awaiting_sigterm, awaiting_sigkill, killed, unkillable };
  struct Target {
    Process process;
    State state = State::awaiting_sigterm;
    Time signal_time;
  };

  std::vector<Process> get_processes(State state) const;
  void set_state(const std::vector<Process>& processes, State state);
  void request_termination(const std::vector<Process>& processes);
  void defer_signal(const std::vector<Process>& processes, State state);
  void send_signal(const std::vector<Process>& processes, int signal, std::string_view reason = "");
  void report_signal(const std::vector<Process>& processes, int signal, std::string_view reason) const;
  std::vector<Process> find_writers(const std::vector<Process>& job_processes) const;

  Duration kill_timeout_;
  GetReceivedSignals get_received_signals_;
  std::map<pid_t, Target> targets_;
  UsageCounter written_bytes_{read_written_bytes};
  Duration idle_time_{};
  Duration logging_time_{};
  uint64_t logged_bytes_ = 0;  // during `logging_time_`
  Time last_update_ = Clock::now();
  bool terminates_whole_job_ = false;
};

}  // namespace cuwarden::supervise
