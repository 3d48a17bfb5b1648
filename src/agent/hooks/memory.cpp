// Allocations and frees of every kind, and memory shared with other processes.
#include "agent/hooks/hook.h"
#include "agent/record/allocations.h"
#include "agent/runtime/allocator.h"
#include "agent/runtime/fault_state.h"
#include "agent/runtime/peers.h"
#include "agent/snapshot/memory_map.h"
#include "agent/wait/synchronize.h"

namespace cuwarden::agent {
namespace {

using trace::MemoryKind;

CUresult forward_allocation(Call& call, size_t size) {
  call.bytes = size;
  return call.forward_to_driver();
}

void record_driver_allocation(Call& call, MemoryKind kind, uint64_t address, size_t size) {
  record_allocation(call, kind, address, size);
  ToolSet::get_subscribers(ToolDomain::allocations).notify_tools(&Tool::after_allocation, call, kind);
}

// `allocate` calls the driver with another size than the program's.
template <class Pointer>
CUresult allocate_through_tools(Call& call, MemoryKind kind, Pointer* pointer, size_t size, CUstream stream,
                                const auto& allocate) {
  const ToolSet tools = ToolSet::get_subscribers(ToolDomain::allocations);
  CUresult result = CUDA_SUCCESS;
  if (tools.empty() || pointer == nullptr) {
    result = forward_allocation(call, size);
  } else {
    CUdeviceptr address = 0;
    const auto call_driver = [&](size_t requested) {
      const CUresult status = requested == size ? forward_allocation(call, size) : allocate(requested);
      if (status == CUDA_SUCCESS) address = to_address(*pointer);
      return status;
    };
    result = tools.call_chain(
        [&](Tool& tool, const Allocate& next, size_t requested) {
          return tool.allocate_memory(call, {kind, requested, address, stream}, next);
        },
        call_driver, size);
  }
  if (result == CUDA_SUCCESS) record_driver_allocation(call, kind, to_address(*pointer), size);
  return result;
}

template <MemoryKind kind>
constexpr auto allocate_driver_memory =
    []<class Pointer, class... Rest>(Call& call, Pointer* pointer, size_t size, Rest... rest) {
      return allocate_through_tools(call, kind, pointer, size, nullptr, [&](size_t requested) {
        return reinterpret_cast<CUresult (*)(Pointer*, size_t, Rest...)>(call.hook.real)(pointer, requested, rest...);
      });
    };

CUresult allocate_device_memory(Call& call, CUdeviceptr* pointer, size_t size) {
  const auto tool_buffer =
      tool_allocator != nullptr && pointer != nullptr ? tool_allocator->allocate_buffer(call, size) : std::nullopt;
  if (!tool_buffer) return allocate_driver_memory<MemoryKind::device>(call, pointer, size);
  *pointer = *tool_buffer;
  return CUDA_SUCCESS;
}

CUresult allocate_async_memory(Call& call, CUdeviceptr* pointer, size_t size, CUmemoryPool pool, CUstream stream) {
  const auto tool_buffer = tool_allocator != nullptr && pointer != nullptr
                               ? tool_allocator->allocate_buffer_async(call, size, pool, stream)
                               : std::nullopt;
  if (tool_buffer) {
    *pointer = *tool_buffer;
    return CUDA_SUCCESS;
  }
  stream = call.resolve_default_stream(stream);
  const CUresult result = allocate_through_tools(call, MemoryKind::pool, pointer, size, stream, [&](size_t requested) {
    return pool != nullptr ? DRIVER(cuMemAllocFromPoolAsync)(pointer, requested, pool, stream)
                           : DRIVER(cuMemAllocAsync)(pointer, requested, stream);
  });
  if (result == CUDA_SUCCESS && is_capturing(stream)) mark_allocated_by_graph(*pointer);
  return result;
}

// The driver allocates in any case, because it chooses the pitch.
CUresult allocate_pitched_memory(Call& call, CUdeviceptr* pointer, size_t* pitch, size_t width, size_t height,
                                 unsigned) {
  const CUresult result = forward_allocation(call, width * height);
  if (result != CUDA_SUCCESS) return result;
  const size_t size = *pitch * height;
  if (const auto tool_buffer = tool_allocator != nullptr ? tool_allocator->allocate_buffer(call, size) : std::nullopt) {
    DRIVER(cuMemFree)(std::exchange(*pointer, *tool_buffer));
  } else {
    record_driver_allocation(call, MemoryKind::device, *pointer, size);
  }
  return result;
}

CUresult create_pool(Call& call, CUmemoryPool* pool, const CUmemPoolProps* properties) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS && tool_allocator != nullptr) tool_allocator->register_pool(*pool, *properties);
  return result;
}

CUresult trim_pool(Call& call, CUmemoryPool pool, size_t size) {
  if (tool_allocator != nullptr) tool_allocator->trim_pool(pool, size);
  return call.forward_to_driver();
}

bool is_byte_count(CUmemPool_attribute attribute) {
  return attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH;
}

CUresult get_pool_attribute(Call& call, CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS || tool_allocator == nullptr || !is_byte_count(attribute)) return result;
  auto& bytes = *static_cast<cuuint64_t*>(value);
  bytes = tool_allocator->adjust_pool_attribute(pool, attribute, bytes);
  return result;
}

CUresult set_pool_attribute(Call& call, CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS || tool_allocator == nullptr || !is_byte_count(attribute)) return result;
  tool_allocator->set_pool_attribute(pool, attribute, *static_cast<const cuuint64_t*>(value));
  return result;
}

// Programs size their buffers by this, and a tool's allocator releases its overhead on demand.
CUresult query_free_memory(Call& call, size_t* free, size_t*) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS && free != nullptr && tool_allocator != nullptr)
    *free += tool_allocator->get_reclaimable_bytes(call);
  return result;
}

// The driver accepts only the allocation's size, which a tool may have increased, or 0 for the same.
CUresult attach_managed_memory(Call& call, CUstream stream, CUdeviceptr address, size_t size, unsigned flags) {
  const auto buffer =
      ToolSet::get_subscribers(ToolDomain::allocations).empty() ? std::nullopt : find_allocation(address);
  if (!buffer || buffer->kind != MemoryKind::managed || buffer->size != size) return call.forward_to_driver();
  return DRIVER(cuStreamAttachMemAsync)(call.resolve_default_stream(stream), address, 0, flags);
}

template <MemoryKind kind>
constexpr auto track_existing_memory = [](Call& call, auto pointer, size_t size, auto...) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) record_driver_allocation(call, kind, to_address(pointer), size);
  return result;
};

CUresult register_host_memory(Call& call, void* pointer, size_t size, unsigned flags) {
  if ((flags & CU_MEMHOSTREGISTER_IOMEMORY) != 0) record_io_memory(to_address(pointer));
  return track_existing_memory<MemoryKind::registered>(call, pointer, size);
}

CUresult create_physical_memory(Call& call, CUmemGenericAllocationHandle*, size_t size, const CUmemAllocationProp*,
                                unsigned long long) {
  if (tool_allocator != nullptr) tool_allocator->before_physical_allocation();
  return forward_allocation(call, size);
}

std::optional<CUresult> intercept_free(Call& call, CUdeviceptr pointer, CUstream stream) {
  return ToolSet::get_subscribers(ToolDomain::allocations).find_result(&Tool::intercept_free, call, pointer, stream);
}

// These wait for the GPU, so the buffer was still live when any kernel before them faulted.
constexpr auto free_driver_memory = [](Call& call, auto pointer) {
  PendingFree pending_free(to_address(pointer));
  const Id stack = call.get_stack_id();
  const CUresult result = confirm_implicit_wait(call, nullptr, call.forward_to_driver());
  if (result == CUDA_SUCCESS && !is_fault_raised())
    pending_free.commit_free(stack, call.thread.clock.read_exact_time());
  return result;
};

CUresult free_device_memory(Call& call, CUdeviceptr pointer) {
  if (const auto result = intercept_free(call, pointer, nullptr)) return *result;
  return is_tool_memory(pointer) ? tool_allocator->free_buffer(call, pointer) : free_driver_memory(call, pointer);
}

CUresult free_async_memory(Call& call, CUdeviceptr pointer, CUstream stream) {
  if (is_tool_memory(pointer)) return tool_allocator->free_buffer_async(call, pointer, stream);
  // A graph allocates and frees the same address again at each replay.
  if (is_capturing(call.resolve_default_stream(stream))) return call.forward_to_driver();
  if (const auto result = intercept_free(call, pointer, call.resolve_default_stream(stream))) return *result;
  PendingFree pending_free(pointer);
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) pending_free.commit_free(call.get_stack_id(), call.time);
  return result;
}

template <auto free>
constexpr auto detect_double_free = [](Call& call, auto pointer, auto... stream) {
  const CUresult result = free(call, pointer, stream...);
  if (result == CUDA_ERROR_INVALID_VALUE) check_double_free(call, to_address(pointer));
  return result;
};

CUresult unmap_memory(Call& call, CUdeviceptr begin, size_t size) {
  const CUresult result = call.forward_to_driver();
  for (uint64_t address = begin; result == CUDA_SUCCESS && address < begin + size;) {
    PendingFree pending_free(address);
    if (pending_free.get_size() == 0) break;
    address += pending_free.get_size();
    pending_free.commit_free(call.get_stack_id());
  }
  return result;
}

CUresult export_ipc_memory(Call& call, CUipcMemHandle* handle, CUdeviceptr pointer) {
  record_exported_memory(pointer);
  const bool is_tool_buffer = handle != nullptr && is_tool_memory(pointer);
  const CUresult result =
      is_tool_buffer ? tool_allocator->export_ipc_handle(*handle, pointer) : call.forward_to_driver();
  if (result == CUDA_SUCCESS) record_exported_allocation();
  return result;
}

CUresult close_ipc_memory(Call& call, CUdeviceptr pointer) {
  const auto closed = ToolSet::get_registered_tools().find_result(&Tool::close_ipc_handle, call, pointer);
  return closed ? *closed : free_driver_memory(call, pointer);
}

CUresult open_ipc_memory(Call& call, CUdeviceptr* pointer, const CUipcMemHandle& handle, unsigned) {
  if (const auto opened = pointer != nullptr ? ToolSet::get_registered_tools().find_result(&Tool::open_ipc_handle, call,
                                                                                           *pointer, handle)
                                             : std::nullopt) {
    record_peers();
    return *opened;
  }
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS) return result;
  record_peers();
  if (size_t size = 0; DRIVER(cuMemGetAddressRange)(nullptr, &size, *pointer) == CUDA_SUCCESS) {
    record_driver_allocation(call, MemoryKind::imported, *pointer, size);
  }
  return result;
}

}  // namespace

HOOK(cuMemAlloc, 2, allocate_device_memory)
HOOK(cuMemAllocPitch, 5, allocate_pitched_memory)
HOOK(cuMemAllocManaged, 3, allocate_driver_memory<MemoryKind::managed>)
HOOK(cuMemFree, 1, detect_double_free<free_device_memory>)
HOOK_ASYNC(cuStreamAttachMemAsync, 4, attach_managed_memory)
HOOK(cuMemGetInfo, 2, query_free_memory)

HOOK_ASYNC(cuMemAllocAsync, 3, [](Call& call, CUdeviceptr* pointer, size_t size, CUstream stream) {
  return allocate_async_memory(call, pointer, size, nullptr, stream);
})
HOOK_ASYNC(cuMemAllocFromPoolAsync, 4, allocate_async_memory)
HOOK(cuMemPoolCreate, 2, create_pool)
HOOK(cuMemPoolTrimTo, 2, trim_pool)
HOOK(cuMemPoolDestroy, 1, [](Call& call, CUmemoryPool pool) { return trim_pool(call, pool, 0); })
HOOK(cuMemPoolGetAttribute, 3, get_pool_attribute)
HOOK(cuMemPoolSetAttribute, 3, set_pool_attribute)
HOOK_ASYNC(cuMemFreeAsync, 2, detect_double_free<free_async_memory>)

HOOK(cuMemAllocHost, 2, allocate_driver_memory<MemoryKind::pinned>)
HOOK(cuMemHostAlloc, 3, allocate_driver_memory<MemoryKind::pinned>)
HOOK(cuMemFreeHost, 1, detect_double_free<free_driver_memory>)
HOOK(cuMemHostRegister, 3, register_host_memory)
HOOK(cuMemHostUnregister, 1, free_driver_memory)

HOOK(cuMemCreate, 4, create_physical_memory)
HOOK(cuArray3DCreate, 2, forward_call)
HOOK(cuMemMap, 5, track_existing_memory<MemoryKind::mapped>)
HOOK(cuMemUnmap, 2, unmap_memory)

HOOK(cuIpcGetMemHandle, 2, export_ipc_memory)
HOOK(cuIpcOpenMemHandle, 3, open_ipc_memory)
HOOK_AS(cuIpcOpenMemHandle, decltype(::cuIpcOpenMemHandle), 3, open_ipc_memory)
HOOK(cuIpcCloseMemHandle, 1, close_ipc_memory)

}  // namespace cuwarden::agent
