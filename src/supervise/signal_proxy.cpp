#include "supervise/signal_proxy.h"

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "supervise/process/group_signal_detector.h"
#include "supervise/process/inherited_descriptors.h"
#include "supervise/process/log.h"
#include "supervise/process/process_list.h"
#include "supervise/supervisor_handle.h"

namespace cuwarden::supervise {
namespace {

constexpr Duration kTripleInterruptWindow = 2s;
// A job shorter than this avoids the cost of the fork.
constexpr Duration kDetectorStartDelay = 5ms;

// A program that reads single keys, such as an editor or a REPL, handles Ctrl+C as input.
bool is_terminal_raw() {
  const Fd terminal(open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  termios modes{};
  return tcgetattr(terminal.get(), &modes) == 0 && (modes.c_lflag & ICANON) == 0;
}

constexpr std::array kTerminationSignals{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

bool is_signal_pending(int signal) {
  sigset_t pending;
  return sigpending(&pending) == 0 && sigismember(&pending, signal) == 1;
}

bool is_signal_ignored(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

class SignalProxy {
 public:
  SignalProxy(const AttemptContext& attempt, pid_t supervisor_pid)
      : attempt_(attempt),
        shared_state_(attempt.shared_state),
        supervisor_pid_(supervisor_pid),
        supervisor_(shared_state_, attempt.session, supervisor_pid_) {}

  Outcome run_event_loop() {
    while (!supervisor_.is_attempt_over()) {
      track_program_state();
      if (shared_state_.signal_masks_requested && std::ranges::none_of(kTerminationSignals, is_signal_pending)) {
        shared_state_.signal_masks_requested = false;
      }
      if (const auto signal = wait_for_signal()) handle_signal(*signal);
      supervisor_.reap_children();
    }
    return supervisor_.get_outcome();
  }

 private:
  void track_program_state() {
    if (!has_program_started_ && shared_state_.program_pid != 0) {
      has_program_started_ = true;
      detector_start_time_ = Clock::now() + kDetectorStartDelay;
      for (const siginfo_t& signal : queued_signals_) kill(shared_state_.program_pid, signal.si_signo);
    }
    if (Clock::now() >= detector_start_time_) {
      detector_start_time_ = Time::max();
      if (attempt_.is_last) release_inherited_descriptors();
      group_signal_detector_.emplace();
    }
    if (const unsigned stop_count = shared_state_.stop_count; std::exchange(stop_count_, stop_count) != stop_count)
      stop_with_program();
  }

  std::optional<siginfo_t> wait_for_signal() const {
    const Duration remaining_time =
        std::clamp<Duration>(std::min(detector_start_time_, supervisor_.get_kill_deadline()) - Clock::now(), 0s, 24h);
    const timespec timeout{.tv_sec = remaining_time / 1s, .tv_nsec = (remaining_time % 1s) / 1ns};
    siginfo_t signal{};
    if (sigtimedwait(&attempt_.signal_state.get_blocked_mask(), &signal, &timeout) < 0) return {};
    const bool is_internal = signal.si_signo == SIGCHLD || signal.si_pid == getpid() ||
                             (supervisor_pid_ != 0 && signal.si_pid == supervisor_pid_);
    return is_internal ? std::nullopt : std::optional(signal);
  }

  void handle_signal(const siginfo_t& signal) {
    const int number = signal.si_signo;
    const bool is_termination_signal = std::ranges::count(kTerminationSignals, number) > 0;
    const bool is_key_press = number == SIGINT && signal.si_code == SI_KERNEL && is_terminal_raw();
    const bool is_termination_request = is_termination_signal && !is_key_press && !is_signal_ignored(number);
    if (is_termination_request) {
      supervisor_.notify_interrupt();
      if (number == SIGINT) count_interrupt();
    }
    if (!has_program_started_)
      queued_signals_.push_back(signal);
    else
      forward_signal(signal, is_termination_request ? get_signal_bit(number) : 0);
  }

  // `termination_bit` is recorded for the recipients, so that the supervisor sends them no second signal.
  void forward_signal(const siginfo_t& signal, uint64_t termination_bit) const {
    const int number = signal.si_signo;
    // A terminal signals the whole group, except that SIGHUP goes only to the session leader.
    const bool is_from_terminal = signal.si_code == SI_KERNEL &&
                                  (number == SIGINT || number == SIGQUIT || number == SIGWINCH || number == SIGTSTP);
    const bool is_group_signal =
        (group_signal_detector_ && group_signal_detector_->has_received_signal(number)) || is_from_terminal;
    const pid_t program_pid = shared_state_.program_pid;
    const bool has_own_group = getpgid(program_pid) == program_pid;
    if (is_group_signal) shared_state_.proxy_group_signals |= termination_bit;
    if (!shared_state_.is_program_running() || (is_group_signal && !has_own_group)) return;
    supervisor_.wait_for_session_dumps([] { return is_signal_pending(SIGINT); });
    (is_group_signal ? shared_state_.program_group_signals : shared_state_.program_signals) |= termination_bit;
    if (signal.si_code == SI_QUEUE)
      sigqueue(program_pid, number, signal.si_value);
    else
      kill(is_group_signal ? -program_pid : program_pid, number);
  }

  void count_interrupt() {
    const Time now = Clock::now();
    std::erase_if(interrupt_times_, [&](Time interrupt_time) { return now - interrupt_time > kTripleInterruptWindow; });
    interrupt_times_.push_back(now);
    if (interrupt_times_.size() < 3 || shared_state_.kill_requested) return;
    log_message("three interrupts: killing the job");
    supervisor_.kill_job();
  }

  // The shell observes only this process's stops. The signal is made pending first, so that a SIGCONT at any time
  // cancels it.
  void stop_with_program() const {
    const int stop_signal = shared_state_.stop_signal;
    const int number = stop_signal == SIGTTIN || stop_signal == SIGTTOU ? stop_signal : SIGTSTP;
    const sigset_t stop_mask = make_signal_set({number});
    raise(number);
    const timespec zero_timeout{};
    if (shared_state_.stop_signal == 0) sigtimedwait(&stop_mask, nullptr, &zero_timeout);
    sigprocmask(SIG_UNBLOCK, &stop_mask, nullptr);
    sigprocmask(SIG_BLOCK, &stop_mask, nullptr);
  }

  const AttemptContext& attempt_;
  SharedJobState& shared_state_;
  pid_t supervisor_pid_;  // 0 once it is reaped
  SupervisorHandle supervisor_;
  bool has_program_started_ = false;
  unsigned stop_count_ = 0;
  std::vector<siginfo_t> queued_signals_;
  std::vector<Time> interrupt_times_;
  std::optional<GroupSignalDetector> group_signal_detector_;
  Time detector_start_time_ = Time::max();
};

}  // namespace

Outcome run_signal_proxy(const AttemptContext& attempt, pid_t supervisor_pid) {
  return SignalProxy(attempt, supervisor_pid).run_event_loop();
}

}  // namespace cuwarden::supervise
