// Contexts, streams and events: their destruction, and the calls that wait for them.
#include "agent/hooks/hook.h"
#include "agent/record/allocations.h"
#include "agent/record/events.h"
#include "agent/wait/progress.h"
#include "agent/wait/synchronize.h"

namespace cuwarden::agent {
namespace {

Context* find_matching_context(const auto& matches) {
  const std::vector<Context*> contexts = list_contexts();
  const auto found = std::ranges::find_if(contexts, [&](const Context* context) { return matches(*context); });
  return found != contexts.end() ? *found : nullptr;
}

void release_context_state(Call& call, Context& context) {
  retire_context(context);
  invalidate_kernel_handles();
  const Id stack = call.get_stack_id();
  ToolSet::get_registered_tools().notify_tools(&Tool::after_context_destroy, context, call);
  // A faulted context's buffers are still needed for its report.
  if (context.error == CUDA_SUCCESS) record_context_freed(context, stack);
}

// `submit` makes the driver's call, and `is_destroyed` returns whether that has destroyed the context.
CUresult forward_context_destroy(Call& call, Context* context, const auto& submit, const auto& is_destroyed,
                                 bool has_other_owners = false) {
  call.succeeds_after_fault = true;
  if (context == nullptr) return submit();
  if (!has_other_owners) {
    wait_for_pending_faults(*context);
    ToolSet::get_registered_tools().notify_tools(&Tool::before_context_destroy, *context);
  }
  std::vector<Context*> affected = list_contexts();
  std::erase_if(affected, [&](const Context* other) { return other != context && other->parent != context; });
  for (Context* affected_context : affected) set_context_usable(*affected_context, false);
  const CUresult result = submit();
  const bool has_ended = result == CUDA_SUCCESS && is_destroyed();
  for (Context* affected_context : affected)
    has_ended ? release_context_state(call, *affected_context) : set_context_usable(*affected_context, true);
  return result;
}

CUresult forward_unconditional_destroy(Call& call, Context* context) {
  return forward_context_destroy(call, context, [&] { return call.forward_to_driver(); }, [] { return true; });
}

Context* find_known_context(CUcontext handle) {
  return find_matching_context([&](const Context& known) { return known.handle == handle; });
}

CUresult destroy_context(Call& call, CUcontext handle) {
  return forward_unconditional_destroy(call, find_known_context(handle));
}

Context* find_primary_context(CUdevice device) {
  return find_matching_context([&](const Context& known) { return known.primary && known.device == device; });
}

CUresult reset_primary_context(Call& call, CUdevice device) {
  return forward_unconditional_destroy(call, find_primary_context(device));
}

// Libraries retain and release a context around their calls, which must not wait for its work.
std::atomic<int>& get_retain_count(CUdevice device) {
  static std::array<std::atomic<int>, 256> retain_counts{};
  return retain_counts[static_cast<unsigned>(device) % retain_counts.size()];
}

CUresult retain_primary_context(Call& call, CUcontext*, CUdevice device) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) ++get_retain_count(device);
  return result;
}

CUresult release_primary_context(Call& call, CUdevice device) {
  const auto submit = [&] { return call.forward_to_driver(); };
  return forward_context_destroy(
      call, find_primary_context(device), submit, [&] { return !has_primary_context(device); },
      --get_retain_count(device) > 0);
}

CUcontext get_green_handle(CUgreenCtx green) {
  CUcontext handle = nullptr;
  DRIVER(cuCtxFromGreenCtx)(&handle, green);
  return handle;
}

// Its memory belongs to the primary context, on which it holds a retain.
CUresult destroy_green_context(Call& call, CUgreenCtx green) {
  Context* context = find_known_context(get_green_handle(green));
  if (context != nullptr && context->parent == nullptr) context = nullptr;
  for (Stream* stream : context != nullptr ? list_streams(*context) : std::vector<Stream*>())
    ToolSet::get_registered_tools().notify_tools(&Tool::before_stream_destroy, *stream);
  const CUresult result = forward_unconditional_destroy(call, context);
  for (Context* known : list_contexts()) {
    if (!known->primary || has_primary_context(known->device)) continue;
    set_context_usable(*known, false);
    release_context_state(call, *known);
  }
  return result;
}

// Destroys the context, which is the current one, only if no cuCtxAttach is outstanding.
CUresult detach_context(Call& call, CUcontext handle) {
  const auto is_destroyed = [&] {
    CUcontext current = nullptr;
    return DRIVER(cuCtxGetCurrent)(&current) != CUDA_SUCCESS || current != handle;
  };
  return forward_context_destroy(
      call, find_known_context(handle), [&] { return call.forward_to_driver(); }, is_destroyed);
}

// A null `handle` means the current context.
Context* select_context(Call& call, CUcontext handle) {
  const Context* current = call.get_context();
  if (handle != nullptr && (current == nullptr || current->handle != handle)) call.set_context(find_context(handle));
  return call.get_context();
}

Context* select_context(Call& call, CUgreenCtx green) { return select_context(call, get_green_handle(green)); }

constexpr auto record_event_in_context = [](Call& call, auto context, CUevent event) {
  return record_context_event(call, select_context(call, context), event);
};

constexpr auto wait_event_in_context = [](Call& call, auto context, CUevent event) {
  return make_context_wait(call, select_context(call, context), event);
};

CUresult destroy_stream(Call& call, CUstream handle) {
  Stream* stream = call.select_stream(handle);
  if (stream != nullptr) ToolSet::get_registered_tools().notify_tools(&Tool::before_stream_destroy, *stream);
  // From now on only a progress event can show that its work is complete.
  if (stream != nullptr && !stream->is_idle()) queue_progress_event(*stream);
  retire_stream(handle);
  if (call.capturing) end_capture(handle, call.thread.tid);
  if (stream != nullptr && stream->is_idle() && stream->unconfirmed_launch == 0)
    stream->context->remove_stream(*stream);
  return call.forward_to_driver();
}

CUresult synchronize_context(Call& call, CUcontext handle) {
  return wait_for_context(call, select_context(call, handle), [&] { return call.forward_to_driver(); });
}

template <WaitMode mode>
CUresult wait_or_query_stream(Call& call, CUstream handle) {
  return wait_for_stream(call, call.select_stream(handle), mode, [&] { return call.forward_to_driver(); });
}

CUresult create_event(Call& call, CUevent* event, unsigned flags) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) register_event(*event, flags, call.get_context());
  return result;
}

CUresult destroy_event(Call& call, CUevent event) {
  unregister_event(event);
  return call.forward_to_driver();
}

CUresult query_elapsed_time(Call& call, float*, CUevent, CUevent end) {
  return wait_for_event(call, end, WaitMode::polling);
}

}  // namespace

HOOK(cuDevicePrimaryCtxRetain, 2, retain_primary_context)
HOOK(cuCtxDestroy, 1, destroy_context)
HOOK(cuGreenCtxDestroy, 1, destroy_green_context)
HOOK(cuDevicePrimaryCtxReset, 1, reset_primary_context)
HOOK(cuDevicePrimaryCtxRelease, 1, release_primary_context)
HOOK(cuCtxSynchronize, 0, [](Call& call) { return synchronize_context(call, nullptr); })
HOOK(cuCtxSynchronize_v2, 1, synchronize_context)

HOOK(cuStreamDestroy, 1, destroy_stream)
HOOK_ASYNC(cuStreamSynchronize, 1, wait_or_query_stream<WaitMode::blocking>)
HOOK_ASYNC(cuStreamQuery, 1, wait_or_query_stream<WaitMode::polling>)
HOOK_ASYNC(cuStreamWaitEvent, 3,
           [](Call& call, CUstream stream, CUevent event, unsigned) { return make_stream_wait(call, stream, event); })

HOOK(cuEventCreate, 2, create_event)
HOOK(cuEventDestroy, 1, destroy_event)
HOOK_ASYNC(cuEventRecord, 2, record_event)
HOOK_ASYNC(cuEventRecordWithFlags, 3,
           [](Call& call, CUevent event, CUstream stream, unsigned) { return record_event(call, event, stream); })
HOOK(cuCtxRecordEvent, 2, record_event_in_context)
HOOK(cuGreenCtxRecordEvent, 2, record_event_in_context)
HOOK(cuCtxWaitEvent, 2, wait_event_in_context)
HOOK(cuGreenCtxWaitEvent, 2, wait_event_in_context)
HOOK(cuEventSynchronize, 1, [](Call& call, CUevent event) { return wait_for_event(call, event, WaitMode::blocking); })
HOOK(cuEventQuery, 1, [](Call& call, CUevent event) { return wait_for_event(call, event, WaitMode::polling); })
HOOK(cuEventElapsedTime, 3, query_elapsed_time)

// Earlier versions, which cudart 10 to 12 and programs built with them use.
HOOK_AS(cuCtxDestroy, decltype(::cuCtxDestroy), 1, destroy_context)
HOOK_AS(cuCtxDetach, decltype(::cuCtxDestroy), 1, detach_context)
HOOK_AS(cuDevicePrimaryCtxReset, decltype(::cuDevicePrimaryCtxReset), 1, reset_primary_context)
HOOK_AS(cuDevicePrimaryCtxRelease, decltype(::cuDevicePrimaryCtxRelease), 1, release_primary_context)
HOOK_AS(cuStreamDestroy, decltype(::cuStreamDestroy), 1, destroy_stream)
HOOK_AS(cuEventDestroy, decltype(::cuEventDestroy), 1, destroy_event)
HOOK_AS(cuEventElapsedTime, decltype(::cuEventElapsedTime), 3, query_elapsed_time)

}  // namespace cuwarden::agent
