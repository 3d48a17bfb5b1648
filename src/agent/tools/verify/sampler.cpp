#include "agent/tools/verify/sampler.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numbers>

#include "agent/runtime/agent_state.h"

namespace cuwarden::agent::verify {
namespace {

constexpr int64_t kRateDivisor = 50;  // checks get 1 / this of the elapsed time
// New kernels may borrow this much, so that a short program has each of its kernels checked.
constexpr int64_t kMaxDebt = 500 * kMillisecond;
constexpr int64_t kMaxCredit = 100 * kMillisecond;
constexpr uint64_t kRoundTimeout = kSecond;  // for a kernel that was not sampled in this round
constexpr uint64_t kPauseFactor = 20;

struct SamplingBudget {
  std::mutex mutex;
  int64_t credit = 0;
  uint64_t refill_time = 0;
  uint64_t round = 1;
  uint64_t unused_since = 0;  // when there last was no credit, or a sample was taken

  bool try_take_sample(uint64_t& kernel_round) {
    const std::lock_guard lock(mutex);
    const uint64_t time = read_monotonic_clock();
    if (refill_time == 0) refill_time = time;
    const int64_t refill = static_cast<int64_t>(time - refill_time) / kRateDivisor;
    refill_time += refill * kRateDivisor;
    credit = std::min(credit + refill, kMaxCredit);

    if (credit >= 0 && kernel_round == round && time - unused_since > kRoundTimeout) ++round;
    const bool taken = kernel_round < round && credit >= (kernel_round == 0 ? -kMaxDebt : 0);
    if (taken || credit < 0) unused_since = time;
    if (taken) kernel_round = round;
    return taken;
  }
};

auto& budget = make_immortal<SamplingBudget>();
std::atomic<uint64_t> paused_until = 0;

}  // namespace

bool take_sample(uint64_t number, uint64_t& round) {
  if (get_process().settings.verify == trace::Verify::within_budget) return budget.try_take_sample(round);
  // Multiples of the golden ratio spread evenly, and never align with the period of a loop in the program.
  return std::fmod(static_cast<double>(number - 1) * std::numbers::phi, 1) < get_process().settings.verify_fraction;
}

void charge_check_time(uint64_t nanoseconds) {
  const std::lock_guard lock(budget.mutex);
  budget.credit -= static_cast<int64_t>(nanoseconds);
}

void pause_checks(uint64_t waited_ns) { paused_until = read_monotonic_clock() + kPauseFactor * waited_ns; }

bool are_checks_paused() { return read_monotonic_clock() < paused_until; }

}  // namespace cuwarden::agent::verify
