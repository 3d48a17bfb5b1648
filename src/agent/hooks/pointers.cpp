// Pointer queries, and access between GPUs. A tool's memory (runtime/allocator.h) gets the results of ordinary memory.
#include "agent/hooks/hook.h"
#include "agent/hooks/registration.h"
#include "agent/record/allocations.h"
#include "agent/record/transports.h"

namespace cuwarden::agent {
namespace {

// A communication library queries each buffer before it registers it.
void record_pointer_query(Call& call, uint64_t address) {
  if (is_memory_map_enabled && is_transport_call(call)) record_exported_memory(address);
  if (is_tool_memory(address)) tool_allocator->on_pointer_query(call, address);
}

// --sanitize reports an access to its padding, so a program that asks for a buffer's size must get the requested one.
void remove_padding(CUdeviceptr address, size_t& size) {
  if (!get_process().settings.sanitize.is_any_enabled()) return;
  const auto buffer = find_allocation(address);
  if (buffer && size == buffer->size + kAllocationPadding) size = buffer->size;
}

CUresult get_address_range(Call& call, CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  record_pointer_query(call, address);
  const auto info = find_tool_buffer(address);
  if (!info) {
    const CUresult result = call.forward_to_driver();
    if (result == CUDA_SUCCESS && size != nullptr) remove_padding(address, *size);
    return result;
  }
  if (base != nullptr) *base = info->buffer.address;
  if (size != nullptr) *size = info->buffer.size;
  return CUDA_SUCCESS;
}

// Writes the value of `attribute` to `output`. Returns false if the driver's value is correct.
bool override_attribute(const BufferInfo& info, CUpointer_attribute attribute, void* output) {
  const auto store_value = [&](auto value) {
    *static_cast<decltype(value)*>(output) = value;
    return true;
  };
  const bool from_pool = info.buffer.kind == trace::MemoryKind::pool;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store_value(CUdeviceptr{info.buffer.address});
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store_value(size_t{info.buffer.size});
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store_value(mix_hash(info.buffer.address, info.buffer.allocated_time));
    case CU_POINTER_ATTRIBUTE_CONTEXT: return !from_pool && store_value(info.context);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return store_value(!from_pool);
    // The driver's value has at least these four bytes, and no bit beyond them.
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES: return store_value(uint32_t{CU_MEM_HANDLE_TYPE_NONE});
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return from_pool && store_value(info.pool);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return info.on_host && store_value(CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return info.on_host && store_value(info.device);
    default: return false;
  }
}

CUresult get_attribute(Call& call, void* output, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
    return call.forward_to_driver();  // Triton queries it at every launch
  record_pointer_query(call, address);
  const auto info = find_tool_buffer(address);
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS && attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE && output != nullptr)
    remove_padding(address, *static_cast<size_t*>(output));
  return info && output != nullptr && override_attribute(*info, attribute, output) ? CUDA_SUCCESS : result;
}

CUresult get_attributes(Call& call, unsigned count, CUpointer_attribute* attributes, void** output,
                        CUdeviceptr address) {
  record_pointer_query(call, address);
  const auto info = find_tool_buffer(address);
  const CUresult result = call.forward_to_driver();
  for (unsigned i = 0; result == CUDA_SUCCESS && i < count; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE && output[i] != nullptr)
      remove_padding(address, *static_cast<size_t*>(output[i]));
    if (info) override_attribute(*info, attributes[i], output[i]);
  }
  return result;
}

// Mapped memory rejects this attribute, but a context can have it for all of its memory.
CUresult set_attribute(Call& call, const void*, CUpointer_attribute attribute, CUdeviceptr address) {
  if (attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) record_registration(address);
  const auto info = find_tool_buffer(address);
  if (!info || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) return call.forward_to_driver();
  const ScopedContext current(info->context);
  unsigned flags = 0;
  DRIVER(cuCtxGetFlags)(&flags);
  return DRIVER(cuCtxSetFlags)(flags | CU_CTX_SYNC_MEMOPS);
}

// NCCL and UCX take success to mean that the program mapped the buffer itself, from the start of the handle.
CUresult retain_handle(Call& call, CUmemGenericAllocationHandle*, void* address) {
  record_pointer_query(call, to_address(address));
  return is_tool_memory(to_address(address)) ? CUDA_ERROR_INVALID_VALUE : call.forward_to_driver();
}

CUresult enable_peer_access(Call& call, CUcontext peer, unsigned) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS || tool_allocator == nullptr) return result;
  const Context* owner = find_context(peer);
  if (owner != nullptr && call.get_context() != nullptr)
    tool_allocator->enable_peer_access(owner->device, call.get_context()->device);
  return result;
}

CUresult set_pool_access(Call& call, CUmemoryPool, const CUmemAccessDesc* grants, size_t count) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS || tool_allocator == nullptr) return result;
  int devices = 0;
  DRIVER(cuDeviceGetCount)(&devices);
  for (const CUmemAccessDesc& grant : std::span(grants, count)) {
    // The driver does not report which device owns the pool.
    for (CUdevice owner = 0; owner < devices && grant.location.type == CU_MEM_LOCATION_TYPE_DEVICE; ++owner) {
      int reachable = 0;
      DRIVER(cuDeviceCanAccessPeer)(&reachable, grant.location.id, owner);
      if (reachable != 0) tool_allocator->enable_peer_access(owner, grant.location.id);
    }
  }
  return result;
}

}  // namespace

HOOK(cuMemGetAddressRange, 3, get_address_range)
HOOK(cuPointerGetAttribute, 3, get_attribute)
HOOK(cuPointerGetAttributes, 4, get_attributes)
HOOK(cuPointerSetAttribute, 3, set_attribute)
HOOK(cuMemRetainAllocationHandle, 2, retain_handle)
HOOK(cuCtxEnablePeerAccess, 2, enable_peer_access)
HOOK(cuMemPoolSetAccess, 3, set_pool_access)

}  // namespace cuwarden::agent
