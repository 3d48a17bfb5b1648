// Kernels that consume time, print that they ran, or fault without a dump.
#include <unistd.h>

#include <cstdio>

#include "fakes/driver/kernel.h"

namespace cuwarden::fake {
namespace {

void run_empty_kernel(const Launch& /*launch*/) {}

void run_busy(const Launch& launch, int milliseconds) { launch.run_for(std::chrono::milliseconds(milliseconds)); }

void print_gpu_index(const Launch& launch) { dprintf(STDOUT_FILENO, "a kernel ran on GPU %d\n", launch.gpu); }

void trigger_watchdog(const Launch& launch, int milliseconds) {
  run_busy(launch, milliseconds);
  throw Fault{CUDA_ERROR_LAUNCH_TIMEOUT};
}

void throw_fault(const Launch& /*launch*/, CUresult error) { throw Fault{error}; }

// Simulates one faulty GPU among healthy ones.
void throw_fault_on_gpu(const Launch& launch, int gpu, CUresult error) {
  if (launch.gpu == gpu) throw_fault(launch, error);
}

const Kernel kKernels[] = {
    {"empty", run_empty_kernel},          {"busy", run_busy},    {"announce", print_gpu_index},
    {"watchdog", trigger_watchdog},       {"fail", throw_fault}, {"fail_on_gpu", throw_fault_on_gpu},
    {"cuwarden_fence", run_empty_kernel},
};

}  // namespace
}  // namespace cuwarden::fake
