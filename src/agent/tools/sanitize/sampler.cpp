#include "agent/tools/sanitize/sampler.h"

#include <random>
#include <unordered_set>

#include "agent/tools/sanitize/state.h"

namespace cuwarden::agent::sanitize {
namespace {

// A checked launch is taken to cost twice an unchecked one, so the budget is also the share of launches to check. The
// first launch of each kernel and shape may borrow from later ones.
constexpr double kMaxLaunchDebt = 2000;
constexpr double kMaxLaunchCredit = 100;
constexpr uint64_t kInitialInstrumentationTime = 2 * kSecond;
constexpr size_t kMaxShapeCount = 1 << 20;
// Launches are checked in bursts, so that they use the buffers that were sampled just before.
constexpr int64_t kBurstLength = 32;
constexpr int64_t kAllocationLead = 8;              // launches
constexpr uint64_t kInitialAllocationCount = 4096;  // each MiB counts as one more

struct Sampler {  // NOLINT(bugprone-random-generator-seed)
  std::unordered_set<uint64_t> shapes;
  double credit = 0;  // in launches
  // A period would keep missing the same kernels of a loop. The seed makes runs repeatable.
  std::minstd_rand random;

  bool draw_sample(double probability) { return std::bernoulli_distribution(probability)(random); }

  int64_t burst_position = kBurstLength;  // of the next launch; negative between bursts
  std::atomic<bool> is_near_burst = false;
  std::atomic<uint64_t> allocation_count = 0;

  // Returns true if this launch is in a burst.
  bool advance_burst(double budget) {
    if (burst_position == kBurstLength) {
      const double mean_gap = kBurstLength * std::max(1 / budget - 1, 0.0);
      burst_position = -std::llround(std::uniform_real_distribution(0.0, 2.0)(random) * std::min(mean_gap, 1e15));
    }
    is_near_burst.store(burst_position >= -kAllocationLead && credit >= 1, std::memory_order_relaxed);
    return burst_position++ >= 0;
  }
};

auto& sampler = make_immortal<Sampler>();

// Instrumenting may take half of the budget.
bool is_variant_within_budget(const VariantRequest& request, double budget) {
  const auto elapsed = static_cast<double>(read_monotonic_clock() - get_process().header.start_time);
  if (is_variant_cached(request)) return true;
  const std::lock_guard lock(get_state().mutex);
  return get_counters().instrumentation_time <
         kInitialInstrumentationTime + static_cast<uint64_t>(elapsed * budget / 2);
}

}  // namespace

bool should_check_launch(const VariantRequest& request, const trace::Operation& launch) {
  const double budget = get_process().settings.sanitize_budget;
  if (budget == 0) return true;
  uint64_t shape = mix_hash(launch.kernel, launch.shared_bytes);
  for (size_t axis = 0; axis < 3; ++axis)
    shape = mix_hash(shape, uint64_t{launch.grid[axis]} << 32 | launch.block[axis]);

  std::unique_lock lock(get_state().mutex);
  sampler.credit = std::min(sampler.credit + budget, kMaxLaunchCredit);
  const bool is_new = sampler.shapes.size() < kMaxShapeCount && !sampler.shapes.contains(shape);
  const bool is_in_burst = sampler.advance_burst(budget);
  if (is_new ? sampler.credit < -kMaxLaunchDebt : sampler.credit < 1 || !is_in_burst) return false;
  lock.unlock();
  if (!is_variant_within_budget(request, budget)) return false;
  lock.lock();
  if (is_new) sampler.shapes.insert(shape);
  sampler.credit -= 1;
  return true;
}

bool should_sample_allocation(uint64_t size) {
  return get_process().settings.sanitize_budget == 0 || sampler.is_near_burst.load(std::memory_order_relaxed) ||
         sampler.allocation_count.fetch_add(1 + size / trace::kMiB, std::memory_order_relaxed) <
             kInitialAllocationCount;
}

bool should_check_node(const VariantRequest& request) {
  const double budget = get_process().settings.sanitize_budget;
  if (budget == 0) return true;
  if (const std::lock_guard lock(get_state().mutex); !sampler.draw_sample(std::min(budget, 1.0))) return false;
  return is_variant_within_budget(request, budget);
}

}  // namespace cuwarden::agent::sanitize
