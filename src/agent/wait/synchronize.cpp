#include "agent/wait/synchronize.h"

#include "agent/record/events.h"
#include "agent/runtime/fault_state.h"
#include "agent/wait/fence.h"
#include "agent/wait/polling.h"
#include "agent/wait/progress.h"

namespace cuwarden::agent {
namespace {

// 0 once a wait has covered the event.
uint64_t get_unconfirmed_launch(const Event& event) {
  // A graph may record it behind any launch, and a recent launch does not confirm an earlier one.
  if ((event.flags & kInGraph) != 0 && event.context != nullptr)
    return get_oldest_unconfirmed_launch(event.context->get_root()) != 0 ? kUnknownLaunch : 0;
  const Stream* stream = event.checkpoint.stream;
  const bool is_confirmed =
      stream != nullptr && stream->get_id() == event.checkpoint.id && event.number <= stream->confirmed_event_count;
  return is_confirmed ? 0 : event.launch;
}

// One wait or query by the program.
struct Wait {
  Context& context;
  WaitMode mode;
  bool may_be_long;
  uint64_t launch;  // the oldest unconfirmed one that it depends on
  std::span<const StreamCheckpoint> checkpoints;

  CUresult run_wait(Call& call, const auto& is_pending, const auto& submit) const {
    std::optional<ScopedRelaxedCaptureMode> relaxed;  // another thread may begin a capture during the polling
    if (mode == WaitMode::blocking) {
      call.mark_waiting();
      for (const StreamCheckpoint& checkpoint : checkpoints) {
        // The progress thread cannot query another thread's default stream.
        if (checkpoint.stream->owner != 0) checkpoint.stream->slot->running = true;
      }
      if (may_be_long && !call.thread.waits.expects_quick_wait() && can_sleep_in_wait(context)) {
        relaxed.emplace();
        poll_with_backoff(is_pending, call.thread.waits.get_expected_duration());
      }
    }
    CUresult result = submit();
    if (result != CUDA_SUCCESS) return result;

    const uint64_t time = call.thread.clock.read_exact_time();
    if (mode == WaitMode::blocking && may_be_long) call.thread.waits.record_wait(time - call.time);
    result = wait_for_fault_barrier(context, launch, time);
    if (result == CUDA_SUCCESS && is_context_healthy(context)) {
      for (const StreamCheckpoint& checkpoint : checkpoints) checkpoint.mark_completed(time);
    }
    return result;
  }
};

// For a `launch` that was looked up after the driver's call. One that was made during the call has replaced the launch
// that the call waited for.
CUresult confirm_after_call(const Call& call, Context& context, uint64_t launch) {
  return wait_for_fault_barrier(context, launch > call.time ? kUnknownLaunch : launch);
}

// For untracked work: a fault may be anywhere in the context.
CUresult confirm_context(Call& call, CUresult result) {
  if (result != CUDA_SUCCESS || call.capturing || call.get_context() == nullptr) return result;
  return confirm_after_call(call, *call.get_context(), get_oldest_unconfirmed_launch(call.get_context()->get_root()));
}

// A fence at the end of a stream, which replaces wait_for_fault_barrier() for the one wait that follows it. Until it
// has passed, the driver reports the stream as busy although the program's work may be complete. So there is none in a
// context whose streams another thread queries.
class TrailingFence {
 public:
  explicit TrailingFence(Context& context) : context_(context) {}
  TrailingFence(const TrailingFence&) = delete;
  ~TrailingFence() {
    if (is_counted_) --context_.trailing_fence_count;
  }

  // Returns whether it was queued.
  bool queue_fence_if_useful(const Call& call, const Stream& stream) {
    if (!are_dumps_enabled() ||
        (!context_.fence_in_stream && call.thread.waits.get_expected_duration() <= kFaultFreeLaunchAge))
      return false;
    // In a blocking stream it would wait for the legacy stream's later work too, which may be waiting for this thread.
    const Stream* legacy = context_.legacy;
    if (stream.blocking && legacy != nullptr && legacy != &stream && !legacy->is_idle()) return false;
    if (!std::exchange(is_counted_, true)) ++context_.trailing_fence_count;
    const uint32_t querying_thread = context_.querying_thread;
    if (querying_thread != 0 && querying_thread != call.thread.tid) return false;
    queue_fence(context_, stream.handle);
    return true;
  }

  // Makes a stream query. The first ones from a thread can still meet another thread's fence, and wait for it.
  static CUresult query_stream(const Call& call, Stream& stream, const Submit& submit) {
    Context& context = *stream.context;
    uint32_t querying_thread = context.querying_thread;
    if (querying_thread == 0) context.querying_thread.compare_exchange_strong(querying_thread, call.thread.tid);
    if (querying_thread != 0 && querying_thread != call.thread.tid) context.querying_thread = kSeveralThreads;
    while (true) {
      const bool may_meet_fence = context.trailing_fence_count != 0 && stream.is_idle();
      const CUresult result = submit();
      if (result != CUDA_ERROR_NOT_READY || !may_meet_fence || read_monotonic_clock() - call.time > kMaxFenceDelay)
        return result;
    }
  }

 private:
  static constexpr uint32_t kSeveralThreads = UINT32_MAX;
  static constexpr uint64_t kMaxFenceDelay = 200 * kMillisecond;

  Context& context_;
  bool is_counted_ = false;
};

// Neither another process nor another context can confirm this context's work.
bool needs_fence_before_record(const Stream& stream, CUevent event) {
  return stream.context->fence_in_stream || stream.signals_other_context || is_interprocess_event(event);
}

// `event.checkpoint.stream` is the stream that it was recorded on, if there is one.
CUresult forward_record(Call& call, CUevent handle, Event event) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS) return result;
  const std::lock_guard lock(events.mutex);
  if (Stream* stream = event.checkpoint.stream) {
    event.number = stream->event_count.load(std::memory_order_relaxed) + 1;
    stream->event_count.store(event.number, std::memory_order_release);
  }
  const Event previous = events.by_handle.get_value(to_address(handle));
  event.flags = previous.flags;
  event.owner = previous.owner;
  if ((event.flags & kInGraph) == 0) events.by_handle.exchange_value(to_address(handle), event);
  return result;
}

// For a wait in another context than the event's: calls `wait_for` with an event that follows `handle` and a fence.
void relay_through_fence(Context& source, CUevent handle, const auto& wait_for) {
  CUstream stream = nullptr;
  CUevent relayed = source.take_event();
  if (const ScopedContext current(source.handle);
      DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) {
    DRIVER(cuStreamWaitEvent)(stream, handle, 0);
    queue_fence(source, stream);
    DRIVER(cuEventRecord)(relayed, stream);
    DRIVER(cuStreamDestroy)(stream);
  }
  wait_for(relayed);
  source.return_event(relayed);
}

// The unconfirmed launch of `waiter` that its work depends on once it waits for the event.
uint64_t inherit_dependency(Context& waiter, const Event& event, CUevent handle, const auto& wait_for) {
  if (event.context == nullptr) return get_oldest_unconfirmed_launch(waiter.get_root());
  if (&event.context->get_root() == &waiter.get_root()) return get_unconfirmed_launch(event);
  if (event.checkpoint.stream != nullptr) event.checkpoint.stream->signals_other_context = true;
  if (are_dumps_enabled() && event.context->usable) relay_through_fence(*event.context, handle, wait_for);
  return 0;
}

}  // namespace

[[gnu::flatten]] CUresult wait_for_stream(Call& call, Stream* stream, WaitMode mode, const Submit& submit) {
  if (stream == nullptr) return confirm_context(call, submit());
  Context& context = *stream->context;
  const StreamCheckpoint checkpoint(*stream);  // first, or it could include another thread's launch behind the fence
  uint64_t launch = get_unfenced_launch(*stream);
  TrailingFence fence(context);
  if (launch != 0 && mode == WaitMode::blocking && fence.queue_fence_if_useful(call, *stream)) launch = 0;
  // Once another thread adds work, polling would wait for that too.
  const auto is_pending = [&] {
    return stream->get_queued_sequence() == checkpoint.sequence &&
           DRIVER(cuStreamQuery)(stream->handle) == CUDA_ERROR_NOT_READY;
  };
  const auto submit_or_query = [&] {
    return mode == WaitMode::blocking ? submit() : TrailingFence::query_stream(call, *stream, submit);
  };
  const bool may_be_long = !stream->is_idle() || stream->handle == CU_STREAM_LEGACY;
  return Wait{context, mode, may_be_long, launch, {&checkpoint, 1}}.run_wait(call, is_pending, submit_or_query);
}

CUresult confirm_implicit_wait(Call& call, Stream* stream, CUresult result) {
  if (stream == nullptr || result != CUDA_SUCCESS) return confirm_context(call, result);
  return confirm_after_call(call, *stream->context, get_oldest_unconfirmed_launch(*stream));
}

CUresult wait_for_context(Call& call, Context* context, const Submit& submit) {
  if (context == nullptr) return submit();
  std::vector<StreamCheckpoint> checkpoints;
  uint64_t launch = context->has_untracked_streams ? kUnknownLaunch : 0;
  context->for_each_stream([&](Stream& stream) {
    if (!stream.is_idle() || stream.unconfirmed_launch != 0) checkpoints.emplace_back(stream);
  });
  TrailingFence fence(*context);
  for (const StreamCheckpoint& checkpoint : checkpoints) {
    Stream& stream = *checkpoint.stream;
    if (checkpoint.launch == 0 || checkpoint.launch == stream.fenced_launch) continue;
    // Only the legacy stream cannot be destroyed by another thread meanwhile.
    const bool takes_fence = context->fence_in_stream && &stream == context->legacy && !is_any_capture_open() &&
                             context == call.get_context();
    if (!takes_fence || !fence.queue_fence_if_useful(call, stream))
      launch = select_earlier_launch(launch, checkpoint.launch);
  }

  size_t completed_count = 0;
  const auto is_pending = [&] {
    for (; completed_count < checkpoints.size(); ++completed_count) {
      Stream& stream = *checkpoints[completed_count].stream;
      if (stream.get_queued_sequence() != checkpoints[completed_count].sequence) return false;
      const bool own = stream.owner == call.thread.tid && context == call.get_context();
      if (own ? DRIVER(cuStreamQuery)(stream.handle) == CUDA_ERROR_NOT_READY : is_stream_running(stream)) return true;
    }
    return false;
  };
  return Wait{*context, WaitMode::blocking, !checkpoints.empty(), launch, checkpoints}.run_wait(call, is_pending,
                                                                                                submit);
}

CUresult wait_for_all_work(Call& call, Context& context) {
  const ScopedContext current(context.handle);
  if (!is_any_capture_open()) return wait_for_context(call, &context, [] { return DRIVER(cuCtxSynchronize)(); });
  // A wait for the context would invalidate the capture.
  const ScopedRelaxedCaptureMode relaxed;
  for (Stream* stream : list_streams(context)) {
    if (!stream->is_reachable() || stream->is_idle() || is_capturing(stream->handle)) continue;
    if (const CUresult result = DRIVER(cuStreamSynchronize)(stream->handle); is_sticky_error(result)) return result;
  }
  return CUDA_SUCCESS;
}

[[gnu::flatten]] CUresult record_event(Call& call, CUevent handle, CUstream stream_handle) {
  Stream* stream = call.select_stream(stream_handle);
  if (stream == nullptr) return forward_record(call, handle, {});
  const StreamCheckpoint checkpoint(*stream);
  const bool fenced = needs_fence_before_record(*stream, handle);
  if (fenced) fence_stream(stream);
  return forward_record(call, handle, {0, stream->context, checkpoint, fenced ? 0 : get_unfenced_launch(*stream)});
}

CUresult record_context_event(Call& call, Context* context, CUevent handle) {
  if (context == nullptr) return forward_record(call, handle, {});
  if (is_interprocess_event(handle)) fence_context(context);
  return forward_record(call, handle, {.context = context, .launch = get_oldest_unconfirmed_launch(*context)});
}

CUresult make_stream_wait(Call& call, CUstream handle, CUevent event) {
  const Event known = events.find_event(event);
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS || (known.context != nullptr && get_unconfirmed_launch(known) == 0)) return result;
  Stream* stream = call.select_stream(handle);
  if (stream == nullptr) return result;
  const auto wait_for = [&](CUevent relayed) { DRIVER(cuStreamWaitEvent)(stream->handle, relayed, 0); };
  if (const uint64_t launch = inherit_dependency(*stream->context, known, event, wait_for))
    stream->add_launch_dependency(launch);
  return result;
}

CUresult make_context_wait(Call& call, Context* context, CUevent event) {
  const Event known = events.find_event(event);
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS || context == nullptr) return result;
  if (known.context != nullptr && get_unconfirmed_launch(known) == 0) return result;
  const auto wait_for = [&](CUevent relayed) { DRIVER(cuCtxWaitEvent)(context->handle, relayed); };
  if (const uint64_t launch = inherit_dependency(*context, known, event, wait_for)) {
    context->get_root().awaited_launch = launch;
    context->for_each_stream([&](Stream& stream) { stream.add_launch_dependency(launch); });
  }
  return result;
}

CUresult wait_for_event(Call& call, CUevent handle, WaitMode mode) {
  const Event event = events.find_event(handle);
  const auto submit = [&] { return call.forward_to_driver(); };
  if (event.context == nullptr || !event.context->usable) return confirm_context(call, submit());

  const auto is_pending = [&] {
    const Event current = events.find_event(handle);
    return current.number == event.number && current.checkpoint.stream == event.checkpoint.stream &&
           DRIVER(cuEventQuery)(handle) == CUDA_ERROR_NOT_READY;
  };
  const bool may_be_long = (event.flags & CU_EVENT_BLOCKING_SYNC) == 0;
  const uint64_t launch = get_unconfirmed_launch(event);
  const std::span checkpoints(&event.checkpoint, event.checkpoint.stream != nullptr ? 1 : 0);
  const CUresult result =
      Wait{*event.context, mode, may_be_long, launch, checkpoints}.run_wait(call, is_pending, submit);
  if (result == CUDA_SUCCESS && launch != 0) {
    const std::lock_guard lock(events.mutex);
    Event known = events.by_handle.get_value(to_address(handle));
    if (std::exchange(known.launch, 0) == launch && known.number == event.number)
      events.by_handle.exchange_value(to_address(handle), known);
  }
  return result;
}

}  // namespace cuwarden::agent
