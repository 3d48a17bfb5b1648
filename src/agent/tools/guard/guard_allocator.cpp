#include "agent/tools/guard/guard_allocator.h"

#include "agent/runtime/fault_state.h"
#include "agent/tools/guard/allocation_table.h"
#include "agent/tools/guard/caller_policy.h"
#include "agent/tools/guard/ipc.h"
#include "agent/tools/guard/pools.h"
#include "agent/tools/guard/pressure.h"
#include "agent/tools/guard/pytorch_allocator.h"
#include "agent/tools/guard/waste_limit.h"
#include "agent/wait/synchronize.h"

namespace cuwarden::agent::guard {
namespace {

using trace::MemoryKind;

void count_unguarded_allocation(uint64_t trace::GuardCounts::* reason) {
  trace::GuardCounts& counts = get_process().header.guard;
  ++std::atomic_ref(counts.unguarded);
  if (reason != nullptr) ++std::atomic_ref(counts.*reason);
}

// `pool` is null for cuMemAlloc.
std::optional<CUdeviceptr> try_allocate_buffer(Call& call, Pool* pool, size_t size, const Stream* stream) {
  const trace::Allocation request{.size = size,
                                  .allocated_time = call.time,
                                  .allocated_stack = call.get_stack_id(),
                                  .kind = pool != nullptr ? MemoryKind::pool : MemoryKind::device};
  const std::lock_guard lock(get_allocation_table().mutex);
  Slot* slot = get_allocation_table().allocate_slot(*call.get_context(), request, stream);
  if (slot == nullptr) return std::nullopt;
  slot->pool = pool;
  if (pool != nullptr) pool->add_buffer(size);
  return slot->buffer.address;
}

std::optional<CUdeviceptr> allocate_or_count_unguarded(Call& call, Pool* pool, size_t size, Stream* stream) {
  if (size == 0 || call.get_context() == nullptr || call.get_context()->error != CUDA_SUCCESS) return std::nullopt;
  const Caller caller = identify_caller(call);
  if (!caller.may_be_guarded) {
    count_unguarded_allocation(&trace::GuardCounts::for_transports);
    return std::nullopt;
  }
  std::optional<CUdeviceptr> address = try_allocate_buffer(call, pool, size, stream);
  if (!address && reclaim_memory(call, size)) address = try_allocate_buffer(call, pool, size, stream);
  // A request that the driver is about to reject as well leaves no unguarded buffer.
  if (!address && query_gpu_memory().free_bytes >= size) count_unguarded_allocation(nullptr);
  if (address && pool == nullptr && caller.is_torch_allocator && !are_tensors_guarded())
    count_unguarded_allocation(&trace::GuardCounts::in_framework_pool);
  return address;
}

// `handle` is null for the current pool of `device`. Returns null unless the pool is plain.
Pool* find_plain_pool(CUmemoryPool handle, CUdevice device) {
  CUmemoryPool default_pool = nullptr;
  DRIVER(cuDeviceGetDefaultMemPool)(&default_pool, device);
  if (handle == nullptr) DRIVER(cuDeviceGetMemPool)(&handle, device);
  const std::lock_guard lock(get_allocation_table().mutex);
  Pool& pool = find_pool(handle);
  if (handle == default_pool) {
    pool.is_plain = true;
    pool.device = device;
  }
  return pool.is_plain && pool.device == device ? &pool : nullptr;
}

// The contexts whose work a free must wait for: the buffer's own, and those of its peers.
std::vector<Context*> list_user_contexts(const Slot& slot) {
  Context& owner = slot.block->heap->context;
  if (slot.buffer.kind != MemoryKind::device || !owner.usable) return {};
  std::vector<Context*> users = list_contexts();
  std::erase_if(users, [&](const Context* other) {
    return other != &owner &&
           (!other->usable || other->device == owner.device || !has_peer_access(owner.device, other->device));
  });
  return users;
}

// During a capture, a free cannot wait for every stream.
void add_busy_streams(Slot& slot, const std::vector<Context*>& contexts) {
  for (Context* context : contexts) {
    for (Stream* stream : list_streams(*context)) {
      if (!stream->is_idle()) slot.streams.emplace_back(stream);
    }
  }
}

}  // namespace

void count_unsupported_allocation(Call& call) {
  using Counts = trace::GuardCounts;
  count_unguarded_allocation(identify_caller(call).is_transport ? &Counts::for_transports : &Counts::unsupported_kind);
}

bool GuardAllocator::owns_address(uint64_t address) const { return is_guarded_address(address); }

std::optional<CUdeviceptr> GuardAllocator::allocate_buffer(Call& call, size_t size) {
  if (const auto shadow_address = reserve_shadow_slab(size)) return shadow_address;
  return allocate_or_count_unguarded(call, nullptr, size, nullptr);
}

std::optional<CUdeviceptr> GuardAllocator::allocate_buffer_async(Call& call, size_t size, CUmemoryPool pool,
                                                                 CUstream handle) {
  Stream* stream = call.select_stream(handle);
  Pool* plain_pool = stream != nullptr ? find_plain_pool(pool, stream->context->device) : nullptr;
  if (plain_pool != nullptr) return allocate_or_count_unguarded(call, plain_pool, size, stream);
  if (size != 0) count_unsupported_allocation(call);
  return std::nullopt;
}

void GuardAllocator::before_physical_allocation() { handle_physical_allocation(); }

void GuardAllocator::register_pool(CUmemoryPool handle, const CUmemPoolProps& properties) {
  const std::lock_guard lock(get_allocation_table().mutex);
  Pool& pool = find_pool(handle);
  pool.is_plain = properties.allocType == CU_MEM_ALLOCATION_TYPE_PINNED && properties.maxSize == 0 &&
                  properties.handleTypes == CU_MEM_HANDLE_TYPE_NONE &&
                  properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
  pool.device = properties.location.id;
  // The handle may be that of a destroyed pool.
  pool.release_threshold = 0;
  pool.used_high = pool.reserved = pool.reserved_high = pool.used;
}

CUresult GuardAllocator::free_buffer(Call& call, CUdeviceptr address) {
  if (release_shadow_slab(address)) {
    release_cache(call);  // PyTorch is emptying its cache
    return CUDA_SUCCESS;
  }
  const Id stack = call.get_stack_id();
  std::unique_lock lock(get_allocation_table().mutex);
  const Slot* found = get_allocation_table().find_slot(address);
  if (found == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const std::vector<Context*> users = list_user_contexts(*found);
  lock.unlock();
  const bool was_capture_open = is_any_capture_open();
  for (Context* context : users) {
    if (const CUresult result = wait_for_all_work(call, *context); result != CUDA_SUCCESS) return result;
  }

  lock.lock();
  Slot* slot = get_allocation_table().find_slot(address);
  if (slot == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!is_context_healthy(slot->block->heap->context)) return CUDA_SUCCESS;  // the buffer stays in the trace as live
  if (was_capture_open || is_any_capture_open()) add_busy_streams(*slot, users);
  get_allocation_table().free_slot(*slot, stack, call.thread.clock.read_exact_time());
  return CUDA_SUCCESS;
}

CUresult GuardAllocator::free_buffer_async(Call& call, CUdeviceptr address, CUstream handle) {
  Stream* stream = call.select_stream(handle);
  if (call.capturing) return CUDA_ERROR_INVALID_VALUE;  // a graph may free only what a graph allocated
  if (stream == nullptr) {
    const CUresult result = DRIVER(cuStreamSynchronize)(call.resolve_default_stream(handle));
    return result == CUDA_SUCCESS ? free_buffer(call, address) : result;
  }
  if (stream->context->error != CUDA_SUCCESS) return stream->context->error;
  const Id stack = call.get_stack_id();
  const std::lock_guard lock(get_allocation_table().mutex);
  Slot* slot = get_allocation_table().find_slot(address);
  if (slot == nullptr) return CUDA_ERROR_INVALID_VALUE;
  slot->streams.emplace_back(stream);
  get_allocation_table().free_slot(*slot, stack, call.time);
  return CUDA_SUCCESS;
}

CUresult GuardAllocator::export_ipc_handle(CUipcMemHandle& handle, CUdeviceptr address) {
  return export_buffer(handle, address);
}

bool GuardAllocator::release_cached_memory(Call& call) { return reclaim_memory(call, call.bytes); }

uint64_t GuardAllocator::get_reclaimable_bytes(Call& call) { return count_reclaimable_bytes(call); }

uint64_t GuardAllocator::adjust_pool_attribute(CUmemoryPool handle, CUmemPool_attribute attribute,
                                               uint64_t driver_value) {
  const std::lock_guard lock(get_allocation_table().mutex);
  return find_pool(handle).add_to_attribute(attribute, driver_value);
}

void GuardAllocator::set_pool_attribute(CUmemoryPool handle, CUmemPool_attribute attribute, uint64_t value) {
  const std::lock_guard lock(get_allocation_table().mutex);
  find_pool(handle).set_attribute(attribute, value);
}

void GuardAllocator::trim_pool(CUmemoryPool handle, uint64_t size) {
  trim_heaps();
  const std::lock_guard lock(get_allocation_table().mutex);
  find_pool(handle).trim_reserved_bytes(size);
}

void GuardAllocator::on_pointer_query(Call& call, uint64_t address) {
  if (identify_caller(call).is_transport) on_registration(address);
}

void GuardAllocator::on_registration(uint64_t address) {
  const std::lock_guard lock(get_allocation_table().mutex);
  if (const Slot* slot = get_allocation_table().find_containing_slot(address))
    mark_region_registered(slot->block->region);
}

std::optional<BufferInfo> GuardAllocator::find_buffer(uint64_t address) {
  if (!owns_address(address)) return std::nullopt;
  const std::lock_guard lock(get_allocation_table().mutex);
  const Slot* slot = get_allocation_table().find_containing_slot(address);
  if (slot == nullptr) return std::nullopt;
  return BufferInfo{slot->buffer, slot->block->heap->context.handle, slot->block->region.device,
                    slot->pool != nullptr ? slot->pool->handle : nullptr, slot->block->region.on_host};
}

std::optional<std::pair<CUcontext, CUcontext>> GuardAllocator::find_peer_copy_contexts(uint64_t destination,
                                                                                       uint64_t source) {
  if (!owns_address(destination) || !owns_address(source)) return std::nullopt;
  const auto to = find_buffer(destination);
  const auto from = find_buffer(source);
  if (!to || !from || to->device == from->device) return std::nullopt;
  const std::lock_guard lock(get_allocation_table().mutex);
  if (has_peer_access(to->device, from->device) && has_peer_access(from->device, to->device)) return std::nullopt;
  return std::pair(to->context, from->context);
}

void GuardAllocator::enable_peer_access(CUdevice owner, CUdevice peer_device) {
  const std::lock_guard lock(get_allocation_table().mutex);
  grant_peer_access(owner, peer_device);
}

}  // namespace cuwarden::agent::guard
