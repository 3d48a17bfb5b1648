// Times launches with events, which are read later so that no thread waits. The result goes to the kernel's
// DurationEstimator, and into a diagnostic if the launch occupied the GPU for too long.
#pragma once

#include <memory>
#include <optional>

#include "agent/runtime/streams.h"
#include "agent/tools/slice/duration_estimator.h"

namespace cuwarden::agent::slice {

// One launch, sliced or not. The stream's context must be current.
class LaunchTimer {
 public:
  LaunchTimer(Stream& stream, const trace::Operation& launch, std::shared_ptr<DurationEstimator> estimator,
              uint64_t signature);
  LaunchTimer(const LaunchTimer&) = delete;
  ~LaunchTimer();

  static constexpr size_t kMaxIntervalCount = 32;

  // An interval is the work queued between these two calls, or since the previous interval. Neither throws.
  void start_interval();
  void end_interval(uint64_t waves, uint64_t slices);

  // Waits for the last interval, and returns its duration per wave. Returns nullopt if it has not started after
  // kStartTimeout: the work before it may be waiting for the caller.
  std::optional<uint64_t> wait_for_wave_time() const;

  trace::SliceFailureReason reason = trace::SliceFailureReason::underestimated;

 private:
  friend void collect_timings(Context& context);

  struct TimedInterval {
    CUevent end = nullptr;
    uint64_t waves = 0;  // 0 for the pause before a start
    uint64_t slices = 0;
  };

  std::optional<uint64_t> query_duration(size_t interval) const;
  void record_result() const;

  CUstream stream_;
  trace::Operation launch_;
  std::shared_ptr<DurationEstimator> estimator_;
  uint64_t signature_;
  std::vector<TimedInterval> intervals_;
  bool has_failed_ = false;
};

void defer_collection(Context& context, std::unique_ptr<LaunchTimer> timer) noexcept;

// Records the results of the timers that have finished. `context` must stay alive meanwhile.
void collect_timings(Context& context);

}  // namespace cuwarden::agent::slice
