// Finds the processes that have a GPU open, from /proc. NVML lists only those with a context, but any open device file
// prevents a reset.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "gpu/device/inventory.h"

namespace cuwarden::gpu {

struct OpenDevices {
  GpuProcess process;
  std::set<int> minors;  // of /dev/nvidiaN
};

// Lists the other processes that have a GPU or /dev/nvidia-uvm open. Only root can read other users' descriptors.
std::vector<OpenDevices> scan_open_devices();

// Absent if there is no such process.
std::optional<GpuProcess> read_gpu_process(int pid, bool uses_cuda);

}  // namespace cuwarden::gpu
