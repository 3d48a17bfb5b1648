#include "supervise/received_signals.h"

#include <unistd.h>

#include "supervise/process/clock.h"

namespace cuwarden::supervise {
namespace {

constexpr Duration kProxyResponseTimeout = 1s;
constexpr timespec kSigtermDeliveryTimeout{.tv_nsec = 20'000'000};

bool consume_sigterm() {
  const sigset_t sigterm = make_signal_set({SIGTERM});
  return sigtimedwait(&sigterm, nullptr, &kSigtermDeliveryTimeout) == SIGTERM;
}

}  // namespace

void ReceivedSignals::wait_for_proxy() const {
  if (attempt_.is_batch_job || getppid() != attempt_.proxy_pid) return;
  attempt_.shared_state.signal_masks_requested = true;
  kill(attempt_.proxy_pid, SIGCHLD);
  wait_until([&] { return !attempt_.shared_state.signal_masks_requested; }, kProxyResponseTimeout);
}

uint64_t ReceivedSignals::get_mask(const Process& process) {
  const SharedJobState& shared_state = attempt_.shared_state;
  if (!std::exchange(is_synchronized_, true)) {
    wait_for_proxy();
    has_supervisor_sigterm_ = shared_state.interrupted && consume_sigterm();
  }
  // The supervisor has its own session, so only a signal to every process, as from Slurm or systemd, reaches it too.
  uint64_t mask = has_supervisor_sigterm_ ? get_signal_bit(SIGTERM) : 0;
  const pid_t group = getpgid(process.pid);
  if (process.pid == shared_state.program_pid) mask |= shared_state.program_signals;
  if (group == shared_state.program_pid) mask |= shared_state.program_group_signals;
  if (group == getpgid(attempt_.proxy_pid)) mask |= shared_state.proxy_group_signals;
  return mask;
}

}  // namespace cuwarden::supervise
