#include "agent/wait/polling.h"

#include <algorithm>

#include "agent/runtime/wait_history.h"

namespace cuwarden::agent {
namespace {

constexpr uint64_t kTimerSlack = 50 * kMicrosecond;  // Linux adds this to a sleep
// In a virtual machine, a wake-up costs 6 us after a sleep of up to 200 us, and twice that after a longer one.
constexpr uint64_t kShortPeriod = 185 * kMicrosecond;
constexpr uint64_t kLongPeriod = 2 * kMillisecond;

uint64_t get_sleep_interval(uint64_t waited, uint64_t expected) {
  const uint64_t one_percent = waited / 100;
  if (waited + one_percent < expected - expected / 20) return std::min(one_percent, kLongPeriod);
  return std::clamp(waited / 10'000, std::min(one_percent, kShortPeriod), kLongPeriod);
}

}  // namespace

bool can_sleep_in_wait(Context& context) {
  if (!get_process().settings.sleep_in_waits || is_any_capture_open()) return false;
  const ScopedContext current(context.handle);
  unsigned flags = 0;
  return DRIVER(cuCtxGetFlags)(&flags) == CUDA_SUCCESS && (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_AUTO;
}

void poll_with_backoff(const std::function<bool()>& pending, uint64_t expected) {
  const uint64_t start = read_monotonic_clock();
  while (pending()) {
    if (const uint64_t waited = read_monotonic_clock() - start; waited > kMaxSpinDuration)
      sleep_for(get_sleep_interval(waited, expected) - kTimerSlack);
  }
}

}  // namespace cuwarden::agent
