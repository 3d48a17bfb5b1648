#pragma once

#include <csignal>
#include <initializer_list>
#include <vector>

namespace cuwarden::supervise {

sigset_t make_signal_set(std::initializer_list<int> signals);

// Blocks all signals of this process, so that they can be read synchronously. Crash signals are excepted: they call
// `on_crash` and then terminate the process. Saves the inherited mask and dispositions for the program.
class SignalState {
 public:
  explicit SignalState(void (*on_crash)());

  const sigset_t& get_blocked_mask() const { return blocked_mask_; }
  void restore_inherited_state() const;

 private:
  sigset_t blocked_mask_{}, inherited_mask_{};
  std::vector<int> inherited_ignored_signals_;
};

}  // namespace cuwarden::supervise
