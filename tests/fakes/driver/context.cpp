// Contexts. A primary context keeps its handle across a reset, as the real one does.
#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

// Never destroyed: exit handlers still call the driver.
thread_local std::vector<Context*>& context_stack = *new std::vector<Context*>;

Context* to_context(CUcontext handle) { return reinterpret_cast<Context*>(handle); }
CUcontext to_handle(Context* context) { return reinterpret_cast<CUcontext>(context); }
Context& get_root(Context& context) { return context.parent != nullptr ? *context.parent : context; }
bool is_active(Context& context) { return get_driver().contexts.contains(&get_root(context)); }

Context& resolve_context(CUcontext handle) {
  if (handle == nullptr) return get_current_context();
  throw_unless(is_active(*to_context(handle)), CUDA_ERROR_INVALID_CONTEXT);
  return get_root(*to_context(handle));
}

Context& get_primary_context(CUdevice device) {
  static auto& primary_contexts = *new std::map<int, Context>;
  Context& context = primary_contexts[get_gpu(device).index];
  context.device = device;
  return context;
}

void activate_context(Context& context) {
  if (is_active(context)) return;
  freeze_dump_settings();
  context = {.device = context.device, .flags = context.flags, .retain_count = context.retain_count};
  get_driver().contexts.insert(&context);
  create_stream(context, CU_STREAM_DEFAULT);
}

void destroy_context(Context& context) {
  if (!is_active(context)) return;
  get_driver().state_changed.wait(get_driver().lock, [&] {
    return (context.phase == Phase::healthy || context.error != CUDA_SUCCESS) &&
           std::ranges::all_of(context.streams, [](Stream* stream) { return stream->get_end_position().is_reached(); });
  });
  for (Stream* stream : context.streams) get_driver().streams.erase(stream);
  free_context_memory(context);
  get_driver().contexts.erase(&context);
}

}  // namespace

Context& cuwarden::fake::get_current_context() {
  throw_unless(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
  throw_unless(is_active(*context_stack.back()), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return get_root(*context_stack.back());
}

Context* cuwarden::fake::get_current_green_context() {
  return context_stack.back()->parent != nullptr ? context_stack.back() : nullptr;
}

CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc /*resources*/, CUdevice device, unsigned /*flags*/) {
  CUcontext parent = nullptr;
  const CUresult result = cuDevicePrimaryCtxRetain(&parent, device);
  *green = reinterpret_cast<CUgreenCtx>(new Context{.device = device, .parent = to_context(parent)});
  return result;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  return cuDevicePrimaryCtxRelease(reinterpret_cast<Context*>(green)->device);
}

CUresult cuCtxFromGreenCtx(CUcontext* handle, CUgreenCtx green) {
  return run_entry_point([&] { *handle = reinterpret_cast<CUcontext>(green); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return run_entry_point([&] {
    activate_context(get_primary_context(device));
    ++get_primary_context(device).retain_count;
    *handle = to_handle(&get_primary_context(device));
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return run_entry_point([&] {
    throw_unless(get_primary_context(device).retain_count > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--get_primary_context(device).retain_count == 0) destroy_context(get_primary_context(device));
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return run_entry_point([&] { destroy_context(get_primary_context(device)); });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return run_entry_point([&] { get_primary_context(device).flags = flags; });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active_flag) {
  return run_entry_point([&] {
    *flags = get_primary_context(device).flags;
    *active_flag = is_active(get_primary_context(device)) ? 1 : 0;
  });
}

EXPORT CUresult cuCtxCreate_v2(CUcontext* handle, unsigned flags, CUdevice device) {
  return run_entry_point([&] {
    get_gpu(device);
    context_stack.push_back(new Context{.device = device, .flags = flags});
    activate_context(*context_stack.back());
    *handle = to_handle(context_stack.back());
  });
}

CUresult cuCtxCreate(CUcontext* handle, CUctxCreateParams* /*parameters*/, unsigned flags, CUdevice device) {
  return cuCtxCreate_v2(handle, flags, device);
}

CUresult cuCtxDestroy(CUcontext handle) {
  return run_entry_point([&] {
    destroy_context(resolve_context(handle));
    std::erase(context_stack, to_context(handle));
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return run_entry_point([&] { *handle = context_stack.empty() ? nullptr : to_handle(context_stack.back()); });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return run_entry_point([&] {
    if (!context_stack.empty()) context_stack.pop_back();
    if (handle != nullptr) context_stack.push_back(to_context(handle));
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return run_entry_point([&] {
    throw_unless(handle != nullptr && is_active(*to_context(handle)), CUDA_ERROR_INVALID_CONTEXT);
    context_stack.push_back(to_context(handle));
  });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return run_entry_point([&] {
    throw_unless(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    set_output(handle, to_handle(context_stack.back()));
    context_stack.pop_back();
  });
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  return run_entry_point([&] { *device = resolve_context(handle).device; });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return run_entry_point([&] { *flags = get_current_context().flags; });
}

CUresult cuCtxSetFlags(unsigned flags) {
  return run_entry_point([&] { get_current_context().flags = flags; });
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long* id) {
  return run_entry_point([&] { *id = reinterpret_cast<uintptr_t>(resolve_context(handle).streams.front()); });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }
CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return run_entry_point([&] {
    Context& context = resolve_context(handle);
    throw_unless(context.error == CUDA_SUCCESS, context.error);  // a faulted context cannot end an open capture
    reject_during_capture(true);
    wait_for_context(context);
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned /*flags*/) {
  return run_in_context([&](Context& context) {
    throw_unless(context.peers.insert(&resolve_context(peer)).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  });
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
  return run_in_context([&](Context& context) {
    throw_unless(context.peers.erase(to_context(peer)) == 1, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  });
}
