#pragma once

#include <algorithm>

#include "agent/runtime/agent_state.h"

namespace cuwarden::agent::guard {

// Token bucket that limits optional work to 1 / `rate_divisor` of the elapsed time.
class TimeBudget {
 public:
  // `initial_credit_ns` exempts short runs from the limit. `max_refill_ns` caps the credit added by one
  // refill_and_check_credit() call, so that an idle period does not fund a burst of work.
  TimeBudget(int64_t rate_divisor, int64_t initial_credit_ns, int64_t max_refill_ns)
      : rate_divisor_(rate_divisor),
        initial_credit_ns_(initial_credit_ns),
        max_refill_ns_(max_refill_ns),
        balance_(initial_credit_ns) {}

  bool refill_and_check_credit(uint64_t time) {
    if (time > refill_time_) {
      const int64_t refill = std::min<int64_t>((time - refill_time_) / rate_divisor_, max_refill_ns_);
      refill_time_ = time;
      balance_ = std::min(balance_ + refill, std::max(balance_, kMaxCredit));
    }
    return balance_ > 0;
  }

  // The debt is limited, so that a startup with many allocations has no long-term effect.
  void consume_credit(int64_t cost) { balance_ = std::max(balance_ - cost, -initial_credit_ns_); }

  // The time in which `cost` of credit accrues.
  uint64_t get_refill_time(uint64_t cost) const { return cost * rate_divisor_; }

 private:
  static constexpr int64_t kMaxCredit = 200 * kMicrosecond;

  int64_t rate_divisor_;
  int64_t initial_credit_ns_;
  int64_t max_refill_ns_;
  int64_t balance_;
  uint64_t refill_time_ = read_monotonic_clock();
};

}  // namespace cuwarden::agent::guard
