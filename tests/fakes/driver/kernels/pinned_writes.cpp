// Kernels that write pinned memory as a GPU does. `step` is that of tests/differential.
#include "fakes/driver/kernel.h"

namespace cuwarden::fake {
namespace {

void run_step(const Launch& launch, uint32_t* destination, const uint32_t* source, uint64_t nanoseconds,
              uint32_t value) {
  if (nanoseconds > 100'000) launch.run_for(std::chrono::nanoseconds(nanoseconds));
  if (source != nullptr && !launch.can_access(source, sizeof value))
    throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "far_read"};
  if (!launch.can_access(destination, sizeof value)) throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "far_write", true};
  *static_cast<uint32_t*>(launch.get_gpu_view(destination)) = source != nullptr ? *source : value;
}

void store_through_table(const Launch& launch, uint32_t** table) {
  *static_cast<uint32_t*>(launch.get_gpu_view(*table)) = 42;
}

const Kernel kKernels[] = {{"step", run_step}, {"store_through", store_through_table}};

}  // namespace
}  // namespace cuwarden::fake
