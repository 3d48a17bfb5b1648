#include "agent/wait/progress.h"

#include <map>

#include "agent/runtime/fault_state.h"
#include "agent/runtime/tool.h"
#include "agent/wait/fault_barrier.h"
#include "agent/wait/fence.h"

namespace cuwarden::agent {
namespace {

constexpr uint64_t kInterval = 50 * kMillisecond;
// The progress events that an idle process may accumulate. They identify the running kernel in the next burst.
constexpr uint64_t kMaxBurstCount = 32;
constexpr size_t kMaxProgressEventCount = 2048;  // more than the driver queues on a stream

bool is_progress_event_due(uint64_t time) {
  if (get_process().settings.mark_every_launch) return true;
  uint64_t next = next_progress_event_time.load(std::memory_order_relaxed);
  const uint64_t saved_since = time - std::min(time, (kMaxBurstCount - 1) * kInterval);
  return next <= time &&
         next_progress_event_time.compare_exchange_strong(next, std::max(next, saved_since) + kInterval);
}

// Removes the progress events that have completed, and returns the last one's sequence.
uint64_t pop_completed_events(Stream& stream) {
  const std::lock_guard lock(stream.progress_mutex);
  uint64_t passed = 0;
  for (; !stream.progress_events.empty(); stream.progress_events.pop_front()) {
    const ProgressEvent& progress_event = stream.progress_events.front();
    if (progress_event.sequence > stream.slot->completed && DRIVER(cuEventQuery)(progress_event.event) != CUDA_SUCCESS)
      break;
    passed = std::max(passed, progress_event.sequence);
    stream.context->return_event(progress_event.event);
  }
  stream.slot->next_marker = stream.progress_events.empty() ? 0 : stream.progress_events.front().sequence;
  return passed;
}

// A faulting kernel can seem to finish (fault_barrier.h), so progress that one poll observes is committed by a later
// one, once a barrier queued in between has passed.
class ContextPoller {
 public:
  void poll_progress(Context& context) {
    if (!context.usable || context.error != CUDA_SUCCESS) return;
    if (!fenced_.empty()) {
      const bool is_barrier_pending = query_stream(context, context.agent_stream) != CUDA_SUCCESS &&
                                      read_monotonic_clock() - fence_time_ < kMaxDumpDelay;
      if (!is_barrier_pending) commit_checkpoints(context, fenced_);
    }
    for (Stream* stream : list_streams(context)) {
      if (stream->context != &context) continue;
      poll_progress(*stream);
      if (!stream->alive && stream->is_idle()) context.remove_stream(*stream);
    }
    if (observed_.empty() || !fenced_.empty()) return;
    if (!are_dumps_enabled()) return commit_checkpoints(context, observed_);
    queue_barrier(context.agent_stream);
    fence_time_ = read_monotonic_clock();
    fenced_.swap(observed_);
  }

 private:
  using CheckpointMap = std::map<Stream*, StreamCheckpoint>;

  static CUresult query_stream(Context& context, CUstream handle) {
    DRIVER(cuCtxSetCurrent)(context.handle);
    return query_context_error(context, handle);
  }

  static bool is_stream_capturing(const Stream& stream) {
    DRIVER(cuCtxSetCurrent)(stream.context->handle);
    return query_capture_status(stream.handle);
  }

  static void commit_checkpoints(const Context& context, CheckpointMap& finished) {
    for (const auto& [stream, checkpoint] : finished) {
      if (is_context_healthy(context)) checkpoint.mark_completed(0);
    }
    finished.clear();
  }

  void poll_progress(Stream& stream) {
    StreamCheckpoint checkpoint(stream);
    const uint64_t passed = pop_completed_events(stream);
    if (stream.is_idle()) return;
    if (passed > stream.slot->completed) stream.slot->progress_time = read_monotonic_clock();
    // A capture may have begun through a call that is newer than the agent, and a query would invalidate it.
    if (stream.is_reachable() && !is_stream_capturing(stream)) {
      const CUresult state = query_stream(*stream.context, stream.handle);
      stream.slot->running = state == CUDA_ERROR_NOT_READY;
      if (state == CUDA_SUCCESS) {
        stream.slot->progress_time = read_monotonic_clock();
        observed_[&stream] = checkpoint;
        return;
      }
    }
    if (passed <= stream.slot->completed) return;
    if (passed < checkpoint.sequence) checkpoint.launch = 0;
    checkpoint.sequence = passed;
    checkpoint.event_count = 0;
    observed_[&stream] = checkpoint;
  }

  CheckpointMap observed_;
  CheckpointMap fenced_;
  uint64_t fence_time_ = 0;
};

void run_progress_thread() {
  const ScopedRelaxedCaptureMode relaxed;
  std::map<Context*, ContextPoller> pollers;
  while (true) {
    get_process().header.heartbeat = read_monotonic_clock();
    sleep_for(kInterval);
    const auto lock = lock_handles();
    if (is_any_capture_open()) {
      // A query could invalidate the capture.
      for (trace::StreamSlot& slot : get_process().header.streams) slot.running = false;
      continue;
    }
    for (Context* context : list_contexts()) {
      pollers[context].poll_progress(*context);
      ToolSet::get_registered_tools().notify_tools(&Tool::on_poll, *context);
    }
    std::erase_if(pollers, [](const auto& entry) { return !entry.first->usable; });
  }
}

}  // namespace

void queue_progress_event_if_due(Stream& stream, uint64_t time) {
  if (!is_any_capture_open() && is_progress_event_due(time) && !query_capture_status(stream.handle))
    queue_progress_event(stream);
}

void queue_progress_event(Stream& stream) {
  const uint64_t sequence = stream.get_queued_sequence();
  std::unique_lock lock(stream.progress_mutex);
  CUevent event = nullptr;
  if (stream.progress_events.size() < kMaxProgressEventCount) {
    event = stream.context->take_event();
  } else {
    event = stream.progress_events.front().event;
    stream.progress_events.pop_front();
  }
  if (event == nullptr) return;
  lock.unlock();  // on a full queue the driver blocks, and the progress thread must continue
  if (DRIVER(cuEventRecord)(event, stream.handle) == CUDA_SUCCESS) {
    lock.lock();
    stream.progress_events.push_back({event, sequence});
  } else {
    stream.context->return_event(event);
  }
}

bool is_stream_running(Stream& stream) {
  const auto lock = lock_handles();
  if (!stream.is_reachable() || is_any_capture_open()) return false;
  const ScopedContext current(stream.context->handle);
  return DRIVER(cuStreamQuery)(stream.handle) == CUDA_ERROR_NOT_READY;
}

void start_progress_thread() { start_thread("cuwarden-watch", run_progress_thread); }

}  // namespace cuwarden::agent
