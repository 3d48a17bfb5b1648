#include "agent/wait/fence_kernel.h"

#include "agent/wait/idle_context.h"

namespace cuwarden::agent {

void load_fence_kernel(Context& context) {
  constexpr const char* kPtx =
      ".version 6.3\n.target sm_50\n.address_size 64\n.visible .entry cuwarden_fence() { membar.sys; ret; }\n";
  if (context.fence_kernel != nullptr || !wait_for_idle_context(context)) return;
  const ScopedContext current(context.handle);
  const ScopedRelaxedCaptureMode relaxed;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  if (DRIVER(cuModuleLoadData)(&module, kPtx) == CUDA_SUCCESS &&
      DRIVER(cuModuleGetFunction)(&function, module, "cuwarden_fence") == CUDA_SUCCESS)
    context.fence_kernel = function;
}

// The GPU assigns blocks to its idle multiprocessors in turn.
CUDA_KERNEL_NODE_PARAMS get_fence_launch(const Context& context) {
  constexpr unsigned kBlocksPerMultiprocessor = 2, kWarpSize = 32;
  const unsigned count = query_device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, context.device);
  return {context.fence_kernel, kBlocksPerMultiprocessor * count, 1, 1, kWarpSize, 1, 1};
}

void queue_fence_kernel(const Context& context, CUstream handle) {
  const CUDA_KERNEL_NODE_PARAMS launch = get_fence_launch(context);
  const ScopedContext current(context.handle);
  DRIVER(cuLaunchKernel)(launch.func, launch.gridDimX, 1, 1, launch.blockDimX, 1, 1, 0, handle, nullptr, nullptr);
}

}  // namespace cuwarden::agent
