#include "agent/tools/guard/caller_policy.h"

#include <dlfcn.h>

#include "agent/record/caller_cache.h"
#include "agent/record/cupy_pool.h"
#include "agent/record/transports.h"
#include "agent/tools/guard/address_space.h"
#include "agent/tools/guard/pools.h"
#include "agent/tools/guard/pytorch_allocator.h"

namespace cuwarden::agent::guard {
namespace {

// Registration needs a creation flag that a GPU may lack, and CU_CTX_SYNC_MEMOPS, which came with CUDA 12.1.
bool can_register_guarded_memory() {
  int device_count = 0;
  DRIVER(cuDeviceGetCount)(&device_count);
  for (CUdevice device = 0; device < device_count; ++device) {
    if (query_device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, device) != 0 &&
        query_device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device) == 0) {
      return false;
    }
  }
  return get_process().header.driver_version >= 12010;
}

// UCX hooks cuMemFree to invalidate its registration cache, and so misses the release of a tensor's region.
void find_ucx_invalidation() {
  if (void* library = invalidate_registration == nullptr ? dlopen("libucm.so.0", RTLD_LAZY | RTLD_NOLOAD) : nullptr)
    invalidate_registration = reinterpret_cast<void (*)(void*, size_t)>(dlsym(library, "ucm_vm_munmap"));
  dlerror();
}

Caller classify_caller(Call& call, const std::vector<std::string>& libraries) {
  Caller caller{.is_transport = is_transport_call(call)};
  for (const std::string& library : libraries) {
    caller.is_torch_allocator |= library.contains("/libc10_cuda.so");
    if (is_cupy_allocator(library)) {
      pools_keep_freed_memory = true;
      bypass_cupy_pool();
    }
  }
  if (caller.is_torch_allocator) guard_tensors();
  if (caller.is_transport) find_ucx_invalidation();
  caller.may_be_guarded = !caller.is_transport && can_guard_process();
  return caller;
}

}  // namespace

bool can_guard_process() {
  static const bool can_register = can_register_guarded_memory();
  return can_register || !is_mpi_or_rdma_loaded();
}

Caller identify_caller(Call& call) {
  static auto& callers = make_immortal<CallerCache<Caller>>();
  return callers.get_or_compute(call, [&](const auto& libraries) { return classify_caller(call, libraries); });
}

}  // namespace cuwarden::agent::guard
