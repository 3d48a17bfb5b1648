#include "agent/wait/fault_barrier.h"

#include "agent/runtime/fault_state.h"
#include "agent/wait/fence.h"
#include "agent/wait/progress.h"

namespace cuwarden::agent {
namespace {

constexpr uint64_t kFastBarrierDuration = 100 * kMicrosecond;
constexpr uint64_t kSpinDuration = 2 * kMillisecond;
constexpr uint64_t kExitTimeout = 500 * kMillisecond;
constexpr int kMinExitPollCount = 15;

// The oldest unconfirmed launch of the streams that `stream` synchronizes with implicitly.
uint64_t get_implicit_dependency(Stream& stream) {
  Context& context = *stream.context;
  if (stream.handle != CU_STREAM_LEGACY) {
    const Stream* legacy = stream.blocking ? context.legacy.load() : nullptr;
    // This stream may follow an earlier launch than the legacy stream's latest, so the age of that one is irrelevant.
    return legacy != nullptr && legacy->unconfirmed_launch != 0 ? kUnknownLaunch : 0;
  }
  uint64_t oldest = context.has_untracked_streams ? kUnknownLaunch : 0;
  const std::lock_guard lock(context.mutex);
  for (const Stream* other : context.streams) {
    if (other->blocking && other != &stream) oldest = select_earlier_launch(oldest, other->unconfirmed_launch);
  }
  return oldest;
}

// Slow barriers may take up to 1% of the run.
void account_barrier_time(Context& context, uint64_t duration) {
  if (duration < kFastBarrierDuration) return;
  const uint64_t allowed = 20 * kMillisecond + (read_monotonic_clock() - get_process().header.start_time) / 100;
  context.slow_barrier_time += duration;
  if (context.slow_barrier_time > allowed) context.fence_in_stream = true;
}

uint64_t get_cpu_time_of_other_threads() {
  timespec all{}, own{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &own);
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &all);
  return (all.tv_sec - own.tv_sec) * kSecond + (all.tv_nsec - own.tv_nsec);
}

// Distinguishes a dump that is slow to begin, as with much loaded code, from a hardware queue that is blocked. The
// driver prepares a dump on a thread of this process, using 60% of a core, and only the program's unfinished work can
// block a queue.
class BlockedQueueDetector {
 public:
  bool is_blocked(Context& context) {
    if (read_monotonic_clock() - window_start_ < kWindow) return false;
    const uint64_t previous = std::exchange(cpu_time_, get_cpu_time_of_other_threads());
    window_start_ = read_monotonic_clock();
    return cpu_time_ - previous < kWindow / 10 &&
           std::ranges::any_of(list_streams(context), [](Stream* stream) { return is_stream_running(*stream); });
  }

 private:
  static constexpr uint64_t kWindow = 500 * kMillisecond;

  uint64_t window_start_ = read_monotonic_clock();
  uint64_t cpu_time_ = get_cpu_time_of_other_threads();
};

// For a barrier that has not passed within kSpinDuration. It may be in a hardware queue behind the program's work,
// which may in turn be waiting for this thread. A new stream does not help: creating one can block on those queues.
CUresult wait_for_slow_barrier(Context& context, uint64_t start) {
  BlockedQueueDetector detector;
  CUresult result = CUDA_SUCCESS;
  while ((result = DRIVER(cuStreamQuery)(context.agent_stream)) == CUDA_ERROR_NOT_READY) {
    if (is_fault_raised() && !are_context_errors_resolved()) return CUDA_SUCCESS;
    if (read_monotonic_clock() - start > kMaxDumpDelay || detector.is_blocked(context)) {
      context.queue_blocked_time = start;
      return CUDA_SUCCESS;
    }
    sleep_for(kFastBarrierDuration);
  }
  return result;
}

}  // namespace

uint64_t get_oldest_unconfirmed_launch(Stream& stream) {
  return select_earlier_launch(stream.unconfirmed_launch, get_implicit_dependency(stream));
}

uint64_t get_unfenced_launch(Stream& stream) {
  return select_earlier_launch(stream.get_own_unfenced_launch(), get_implicit_dependency(stream));
}

uint64_t get_oldest_unconfirmed_launch(Context& context) {
  uint64_t oldest = context.has_untracked_streams ? kUnknownLaunch : 0;
  context.for_each_stream(
      [&](const Stream& stream) { oldest = select_earlier_launch(oldest, stream.unconfirmed_launch); });
  return oldest;
}

CUresult wait_for_fault_barrier(Context& context, uint64_t launch, uint64_t start) {
  if (launch == 0 || start - launch < kFaultFreeLaunchAge || !are_dumps_enabled()) return CUDA_SUCCESS;

  const ScopedRelaxedCaptureMode relaxed;
  CUstream stream = context.agent_stream;
  if (const uint64_t blocked_time = context.queue_blocked_time; blocked_time != 0) {
    if (DRIVER(cuStreamQuery)(stream) != CUDA_ERROR_NOT_READY) {
      context.queue_blocked_time = 0;
    } else if (launch < blocked_time) {
      return CUDA_SUCCESS;
    }
  }
  queue_barrier(stream);
  CUresult result = CUDA_SUCCESS;
  while ((result = DRIVER(cuStreamQuery)(stream)) == CUDA_ERROR_NOT_READY &&
         read_monotonic_clock() - start < kSpinDuration)
    continue;
  if (result == CUDA_ERROR_NOT_READY) result = wait_for_slow_barrier(context, start);
  account_barrier_time(context, read_monotonic_clock() - start);
  return is_sticky_error(result) ? result : CUDA_SUCCESS;
}

void wait_for_pending_faults(Context& context) {
  if (context.usable && context.error == CUDA_SUCCESS && get_oldest_unconfirmed_launch(context) != 0) {
    const ScopedRelaxedCaptureMode relaxed;
    const auto busy = [](Stream* stream) { return !stream->is_idle() && is_stream_running(*stream); };
    // A faulted kernel appears busy until the driver handles it, which takes far longer beside other processes. On a
    // shared GPU, each barrier that passes shows that this process had a time slice.
    const uint64_t deadline = read_monotonic_clock() + kExitTimeout;
    for (int poll_count = 0; poll_count < kMinExitPollCount || read_monotonic_clock() < deadline; ++poll_count) {
      if (std::ranges::none_of(list_streams(context), busy)) break;
      wait_for_fault_barrier(context, kUnknownLaunch);
      sleep_for(kMillisecond);
    }
    wait_for_fault_barrier(context, kUnknownLaunch);
    query_context_error(context);
  }
  if (is_fault_raised()) wait_for_context_errors();
}

}  // namespace cuwarden::agent
