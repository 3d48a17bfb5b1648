#include "agent/tools/slice/launch_timer.h"

#include <map>

#include "agent/wait/polling.h"

namespace cuwarden::agent::slice {
namespace {

constexpr uint64_t kStartTimeout = 10 * kSecond;
constexpr uint64_t kWatchdogWarningDuration = kSecond;  // watchdogs allow 2 to 8 seconds

struct PendingTimers {
  std::mutex mutex;
  std::map<Context*, std::vector<std::unique_ptr<LaunchTimer>>> by_context;
};

auto& pending = make_immortal<PendingTimers>();
std::atomic<bool> has_deferred_timer = false;
std::atomic<bool> has_watchdog_warning = false;

bool is_event_pending(CUevent event) { return DRIVER(cuEventQuery)(event) == CUDA_ERROR_NOT_READY; }

}  // namespace

LaunchTimer::LaunchTimer(Stream& stream, const trace::Operation& launch, std::shared_ptr<DurationEstimator> estimator,
                         uint64_t signature)
    : stream_(stream.handle), launch_(launch), estimator_(std::move(estimator)), signature_(signature) {
  intervals_.reserve(kMaxIntervalCount);
}

LaunchTimer::~LaunchTimer() {
  for (const TimedInterval& interval : intervals_) DRIVER(cuEventDestroy)(interval.end);
}

void LaunchTimer::start_interval() { end_interval(0, 0); }

void LaunchTimer::end_interval(uint64_t waves, uint64_t slices) {
  CUevent event = nullptr;
  has_failed_ = has_failed_ || intervals_.size() == kMaxIntervalCount ||
                DRIVER(cuEventCreate)(&event, CU_EVENT_DEFAULT) != CUDA_SUCCESS;
  if (has_failed_) return;
  intervals_.push_back({event, waves, slices});
  has_failed_ = DRIVER(cuEventRecord)(event, stream_) != CUDA_SUCCESS;
}

std::optional<uint64_t> LaunchTimer::query_duration(size_t interval) const {
  float milliseconds = 0;
  // The first version, which every driver has.
  const auto elapsed = DRIVER_AS(cuEventElapsedTime, CUresult(float*, CUevent, CUevent));
  if (elapsed(&milliseconds, intervals_[interval - 1].end, intervals_[interval].end) != CUDA_SUCCESS)
    return std::nullopt;
  return std::max(milliseconds, 0.0F) * kMillisecond;
}

std::optional<uint64_t> LaunchTimer::wait_for_wave_time() const {
  if (has_failed_) return std::nullopt;
  const size_t last = intervals_.size() - 1;
  const uint64_t deadline = read_monotonic_clock() + kStartTimeout;
  poll_with_backoff([&] {
    return is_event_pending(intervals_[last].end) &&
           (read_monotonic_clock() < deadline || !is_event_pending(intervals_[last - 1].end));
  });
  const auto time = query_duration(last);
  return time ? std::optional(*time / intervals_[last].waves) : std::nullopt;
}

void LaunchTimer::record_result() const {
  uint64_t total = 0;
  uint64_t waves = 0;
  uint64_t wave_time = 0;
  trace::LongLaunch longest{.launch = launch_, .budget = get_process().settings.slice, .reason = reason};
  bool single_wave = false;
  for (size_t index = 1; index < intervals_.size(); ++index) {
    const TimedInterval& interval = intervals_[index];
    const auto time = query_duration(index);
    if (!time) return;
    if (interval.waves == 0) continue;
    total += *time;
    waves += interval.waves;
    // A slice lasts as long as its slowest block, so the short ones at the start overstate a wave's time.
    if (interval.waves > 1) wave_time = std::max(wave_time, *time / interval.waves);
    if (*time / interval.slices <= longest.duration) continue;
    longest.duration = *time / interval.slices;
    single_wave = interval.waves == interval.slices;
  }
  if (waves == 0) return;
  estimator_->record_wave_time(signature_, std::max(wave_time, total / waves), true);

  if (longest.budget == 0) {
    if (longest.duration > kWatchdogWarningDuration && !has_watchdog_warning.exchange(true)) add_diagnostic(longest);
    return;
  }
  if (reason == trace::SliceFailureReason::underestimated && single_wave)
    longest.reason = trace::SliceFailureReason::long_blocks;
  const uint64_t limit =
      longest.reason == trace::SliceFailureReason::underestimated ? 2 * longest.budget : longest.budget / 10 * 11;
  ++std::atomic_ref(get_process().header.rewrite_counters.slice_candidates);
  if (longest.duration <= limit) return;
  ++std::atomic_ref(get_process().header.rewrite_counters.slice_overruns);
  if (!estimator_->reported.exchange(true)) add_diagnostic(longest);
}

void defer_collection(Context& context, std::unique_ptr<LaunchTimer> timer) noexcept {
  has_deferred_timer = true;
  try {
    const std::lock_guard lock(pending.mutex);
    pending.by_context[&context].push_back(std::move(timer));
  } catch (const std::exception&) {
    record_internal_error();
  }
}

void collect_timings(Context& context) {
  if (!has_deferred_timer || !context.usable || context.error != CUDA_SUCCESS) return;
  const ScopedContext current(context.handle);
  const ScopedRelaxedCaptureMode relaxed;
  const std::lock_guard lock(pending.mutex);
  std::erase_if(pending.by_context[&context], [](const std::unique_ptr<LaunchTimer>& timer) {
    if (timer->has_failed_) return true;
    if (is_event_pending(timer->intervals_.back().end)) return false;
    timer->record_result();
    return true;
  });
}

}  // namespace cuwarden::agent::slice
