// The name and parameters of each kernel, queried from the driver once.
#pragma once

#include <array>
#include <vector>

#include "agent/runtime/agent_state.h"
#include "agent/runtime/driver_api.h"

namespace cuwarden::agent {

// Never freed.
struct Kernel {
  Id id = 0;
  uint32_t argument_bytes = 0;        // that are recorded
  std::vector<Parameter> parameters;  // unknown before driver 550
  trace::KernelEntry* counts = nullptr;
  std::string_view name;  // in the trace

  uint64_t count_launch() const { return ++std::atomic_ref(counts->launch_count); }
};

// Incremented whenever a handle may be reused for another kernel.
inline std::atomic<uint64_t> kernels_epoch = 1;

// Incremented whenever the program sets an attribute of any kernel.
inline std::atomic<uint64_t> function_attributes_epoch = 1;

struct CachedKernel {
  CUfunction handle;
  uint64_t epoch;
  const Kernel* kernel;
};
using KernelCache = std::array<CachedKernel, 512>;

[[gnu::cold]] const Kernel* register_kernel(CUfunction handle);

// `handle` may be a CUkernel, as in a launch.
inline const Kernel& find_kernel(KernelCache& cache, CUfunction handle) {
  const uint64_t epoch = kernels_epoch.load(std::memory_order_acquire);
  CachedKernel& cached = cache[mix_hash(to_address(handle), 0) % cache.size()];
  if (cached.handle != handle || cached.epoch != epoch) cached = {handle, epoch, register_kernel(handle)};
  return *cached.kernel;
}

// For drivers before 545, where a kernel's name is known only from the program's lookup.
void set_kernel_name(const void* handle, const char* name);
void copy_kernel_name(const void* handle, const void* other);

// Call after an unload, when a handle may be reused for another kernel.
void invalidate_kernel_handles();

}  // namespace cuwarden::agent
