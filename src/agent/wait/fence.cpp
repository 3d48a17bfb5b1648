#include "agent/wait/fence.h"

#include "agent/record/allocations.h"
#include "agent/runtime/fault_state.h"
#include "agent/runtime/peers.h"
#include "agent/wait/fault_barrier.h"
#include "agent/wait/progress.h"

namespace cuwarden::agent {
namespace {

constexpr CUstreamBatchMemOpParams kBarrier{
    .memoryBarrier = {CU_STREAM_MEM_OP_BARRIER, CU_STREAM_MEMORY_BARRIER_TYPE_SYS}};

bool needs_fence(Stream* stream) {
  return stream != nullptr && are_dumps_enabled() && get_unfenced_launch(*stream) != 0;
}

// A query costs a sixth of a fence. It avoids the fence of the usual `tensor.item()`, whose kernel has finished by
// then.
bool has_finished_too_soon_to_fault(Stream& stream) {
  constexpr uint64_t kMinKernelDuration = 8 * kMicrosecond;  // from the launch call
  const StreamCheckpoint checkpoint(stream);
  const uint64_t age = read_monotonic_clock() - checkpoint.launch;
  if (age < kMinKernelDuration || age >= kFaultFreeLaunchAge ||
      get_oldest_unconfirmed_launch(stream) != checkpoint.launch)
    return false;
  const ScopedRelaxedCaptureMode relaxed;
  if (DRIVER(cuStreamQuery)(stream.handle) != CUDA_SUCCESS ||
      read_monotonic_clock() - checkpoint.launch >= kFaultFreeLaunchAge)
    return false;
  checkpoint.mark_completed(0);
  return true;
}

}  // namespace

FenceOperations::FenceOperations(const Context& context) : operations_{kBarrier, {}} {
  const CUdeviceptr flag = context.get_root().fault_flag.get_device_address();
  operations_[1].waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32, .address = flag};
  operations_[1].waitValue.flags = CU_STREAM_WAIT_VALUE_EQ;
  count_ = flag != 0 ? 2 : 1;
}

void queue_barrier(CUstream handle) {
  CUstreamBatchMemOpParams barrier = kBarrier;
  DRIVER(cuStreamBatchMemOp)(handle, 1, &barrier, 0);
}

void queue_fence(const Context& context, CUstream handle) {
  FenceOperations fence(context);
  DRIVER(cuStreamBatchMemOp)(handle, fence.get_operations().size(), fence.get_operations().data(), 0);
}

void fence_stream(Stream* stream) {
  if (!needs_fence(stream)) return;
  const uint64_t launch = stream->unconfirmed_launch;
  queue_fence(*stream->context, stream->handle);
  stream->fenced_launch.store(launch, std::memory_order_release);
}

void fence_context(Context* context) {
  if (context == nullptr || is_any_capture_open()) return;
  for (const auto lock = lock_handles(); Stream* stream : list_streams(*context)) {
    const ScopedContext current(stream->context->handle);
    if (stream->is_reachable()) fence_stream(stream);
  }
}

bool is_memory_observable(uint64_t address, const Context& writer) {
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT};
  uint64_t memory_type = 0;
  uint64_t is_managed = 0;
  CUdevice ordinal = 0;
  CUcontext owner = nullptr;  // null for pool and mapped memory
  std::array<void*, 4> values{&memory_type, &is_managed, &ordinal, &owner};
  DRIVER(cuPointerGetAttributes)(attributes.size(), attributes.data(), values.data(), address);
  if (memory_type != CU_MEMORYTYPE_DEVICE || is_managed != 0) return true;
  if (ordinal != writer.device || (owner != nullptr && owner != writer.get_root().handle)) return true;
  if (!is_sharing_gpu_resources()) return false;
  // NCCL shares only mapped memory, so a framework's own buffers need no fence beside it.
  using enum trace::MemoryKind;
  const auto buffer = find_allocation(address);
  return has_exported_allocations() || !buffer ||
         (buffer->kind != device && buffer->kind != pool && buffer->kind != tensor);
}

void fence_before_write(Stream* stream, uint64_t destination) {
  if (destination == 0 || !needs_fence(stream) || !is_memory_observable(destination, *stream->context)) return;
  if (!has_finished_too_soon_to_fault(*stream)) fence_stream(stream);
}

}  // namespace cuwarden::agent
