// CUDA's device enumeration, queried in a helper process. No context is created.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace cuwarden::gpu {

struct CudaDevice {
  std::string pci;
  std::string uuid;              // of the whole GPU, also for a MIG instance
  std::optional<bool> watchdog;  // a watchdog terminates kernels after a few seconds
};

struct CudaEnumeration {
  bool installed = true;  // libcuda.so.1
  bool timed_out = false;
  int status = 0;                   // of cuInit
  std::string error;                // empty if cuInit succeeded
  std::vector<CudaDevice> devices;  // in CUDA's order
};

enum class Visibility { from_environment, all };  // whether CUDA_VISIBLE_DEVICES applies

// The default `timeout` is long because initializing eight GPUs without persistence mode takes many seconds.
CudaEnumeration enumerate_cuda_devices(Visibility visibility,
                                       std::chrono::nanoseconds timeout = std::chrono::seconds(30));

// Returns the UUID of the GPU that holds the MIG instance `mig_uuid`. Absent if CUDA cannot open the instance.
std::optional<std::string> find_parent_gpu(const std::string& mig_uuid);

}  // namespace cuwarden::gpu
