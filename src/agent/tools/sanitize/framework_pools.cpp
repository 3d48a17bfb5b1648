#include "agent/tools/sanitize/framework_pools.h"

#include "agent/record/caller_cache.h"
#include "agent/record/cupy_pool.h"
#include "agent/tools/sanitize/pytorch_tensors.h"

namespace cuwarden::agent::sanitize {
namespace {

enum class Framework { none, pytorch, cupy, other };

Framework identify_framework(const std::vector<std::string>& libraries) {
  for (const std::string& library : libraries) {
    if (library.contains("/libc10_cuda.so")) return Framework::pytorch;
    if (is_cupy_allocator(library)) return Framework::cupy;
    if (library.contains("/xla_cuda_plugin.so") || library.contains("/libtensorflow") || library.contains("/librmm"))
      return Framework::other;
  }
  return Framework::none;
}

// Otherwise the pool would return its memory at each synchronization, which CuPy's own does not.
void retain_pool_memory(CUdevice device) {
  static std::array<std::atomic<bool>, 128> is_kept{};
  CUmemoryPool pool = nullptr;
  cuuint64_t threshold = UINT64_MAX;
  if (!is_kept.at(device).exchange(true) && DRIVER(cuDeviceGetDefaultMemPool)(&pool, device) == CUDA_SUCCESS)
    DRIVER(cuMemPoolSetAttribute)(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold);
}

PoolKind prepare_pool(Call& call, const AllocationRequest& request, Framework framework) {
  constexpr size_t kMinPoolSize = 2 * trace::kMiB;
  if (framework == Framework::cupy && request.kind == trace::MemoryKind::pool && call.get_context() != nullptr)
    retain_pool_memory(call.get_context()->device);
  if (request.kind != trace::MemoryKind::device) return PoolKind::none;
  switch (framework) {
    case Framework::pytorch:
      return track_pytorch_tensors()            ? PoolKind::tracked
             : request.size % kMinPoolSize == 0 ? PoolKind::opaque
                                                : PoolKind::none;
    case Framework::cupy: {
      // The first array comes from the pool in any case, and has that allocation to itself.
      static std::atomic<int> allocation_count = 0;
      bypass_cupy_pool();
      return ++allocation_count > 2 ? PoolKind::opaque : PoolKind::none;
    }
    case Framework::other: return request.size >= kMinPoolSize ? PoolKind::opaque : PoolKind::none;
    default: return PoolKind::none;
  }
}

}  // namespace

FrameworkPool prepare_framework_pool(Call& call, const AllocationRequest& request) {
  static auto& callers = make_immortal<CallerCache<Framework>>();
  const Framework framework = callers.get_or_compute(call, identify_framework);
  return {prepare_pool(call, request, framework), framework != Framework::none};
}

}  // namespace cuwarden::agent::sanitize
