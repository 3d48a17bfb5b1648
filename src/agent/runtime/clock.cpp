#include "agent/runtime/clock.h"

namespace cuwarden::agent {
namespace {

constexpr int kMaxCachedReads = 15;
constexpr uint64_t kShortCallInterval = 10 * kMicrosecond;

}  // namespace

uint64_t CallClock::read_exact_time() {
  tick_ = read_coarse_tick();
  const uint64_t before = global_read_count_.load(std::memory_order_acquire);
  const uint64_t last = std::exchange(time_, read_monotonic_clock());
  const bool is_only_reader =
      global_read_count_.fetch_add(1, std::memory_order_acq_rel) == before && last_read_count_ == before;
  const bool has_short_intervals =
      time_ - last < (cached_read_limit_ - cached_reads_remaining_ + 1) * kShortCallInterval;
  last_read_count_ = before + 1;
  cached_read_limit_ = cached_reads_remaining_ = is_only_reader && has_short_intervals ? kMaxCachedReads : 0;
  return time_;
}

}  // namespace cuwarden::agent
