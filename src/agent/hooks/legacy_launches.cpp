// Deprecated ways to launch. They are recorded, so that a wait confirms them, but never sliced, verified or sanitized.
#include "agent/hooks/hook.h"
#include "agent/hooks/operations.h"

namespace cuwarden::agent {
namespace {

void count_unchecked_launch() {
  if (!get_process().settings.sanitize.is_any_enabled()) return;
  auto& counts = get_process().header.sanitizer_counters.unchecked_launches;
  ++std::atomic_ref(counts[std::to_underlying(trace::UncheckedReason::unsupported_code)]);
}

// The block and the arguments were set by earlier calls, which are not intercepted.
CUresult launch_grid(Call& call, CUfunction function, unsigned width = 1, unsigned height = 1,
                     CUstream stream = nullptr) {
  const Kernel& kernel = find_kernel(call.thread.kernels, function);
  const CUresult result =
      queue_operation(call, call.select_stream(stream),
                      {.kernel = kernel.id, .grid = {width, height, 1}, .number = kernel.count_launch()});
  if (result == CUDA_SUCCESS) count_unchecked_launch();
  return result;
}

CUresult launch_on_each_gpu(Call& call, CUDA_LAUNCH_PARAMS* launches, unsigned count, unsigned) {
  const CUresult result = call.forward_to_driver();
  for (const CUDA_LAUNCH_PARAMS& launch : std::span(launches, result == CUDA_SUCCESS ? count : 0)) {
    const Kernel& kernel = find_kernel(call.thread.kernels, launch.function);
    trace::Operation operation{.cooperative = true,
                               .kernel = kernel.id,
                               .shared_bytes = launch.sharedMemBytes,
                               .grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ},
                               .block = {launch.blockDimX, launch.blockDimY, launch.blockDimZ},
                               .number = kernel.count_launch()};
    Stream* stream = call.select_stream(launch.hStream);
    record_operation(call, stream, operation, Arguments(kernel, launch.kernelParams, nullptr));
    if (stream != nullptr) record_queued_operation(*stream, operation);
    count_unchecked_launch();
  }
  return result;
}

constexpr auto launch_legacy_kernel = [](Call& call, auto... arguments) { return launch_grid(call, arguments...); };

using LaunchFunction = CUresult(CUfunction);
using LaunchGrid = CUresult(CUfunction, int, int);
using LaunchGridAsync = CUresult(CUfunction, int, int, CUstream);
using LaunchMultiDevice = CUresult(CUDA_LAUNCH_PARAMS*, unsigned, unsigned);

}  // namespace

HOOK_AS(cuLaunch, LaunchFunction, 1, launch_legacy_kernel)
HOOK_AS(cuLaunchGrid, LaunchGrid, 3, launch_legacy_kernel)
HOOK_AS(cuLaunchGridAsync, LaunchGridAsync, 4, launch_legacy_kernel)
HOOK_AS(cuLaunchCooperativeKernelMultiDevice, LaunchMultiDevice, 3, launch_on_each_gpu)

}  // namespace cuwarden::agent
