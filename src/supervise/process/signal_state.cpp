#include "supervise/process/signal_state.h"

namespace cuwarden::supervise {
namespace {

void (*crash_hook)() = nullptr;

void handle_crash_signal(int number) {
  crash_hook();
  signal(number, SIG_DFL);
  raise(number);
}

}  // namespace

sigset_t make_signal_set(std::initializer_list<int> signals) {
  sigset_t signal_set;
  sigemptyset(&signal_set);
  for (const int number : signals) sigaddset(&signal_set, number);
  return signal_set;
}

SignalState::SignalState(void (*on_crash)()) {
  const auto install_handler = [&](int number, sighandler_t handler) {
    if (signal(number, handler) == SIG_IGN) inherited_ignored_signals_.push_back(number);
  };
  crash_hook = on_crash;
  sigfillset(&blocked_mask_);
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS}) {
    sigdelset(&blocked_mask_, number);
    install_handler(number, handle_crash_signal);
  }
  install_handler(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_SETMASK, &blocked_mask_, &inherited_mask_);
}

void SignalState::restore_inherited_state() const {
  for (const int number : inherited_ignored_signals_) signal(number, SIG_IGN);
  sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
}

}  // namespace cuwarden::supervise
