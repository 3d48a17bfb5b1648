// The machine's GPUs as the driver reports them. NVML is queried in a helper process, with a timeout.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/device/gpu.h"

namespace cuwarden::gpu {

struct Inventory {
  std::vector<Gpu> gpus;
  std::string driver_version;  // "580.65.06"
  std::string error;           // why the list may be empty or incomplete, as a phrase; otherwise empty
  int nvml_status = 0;         // the nvmlReturn_t behind `error`
  bool timed_out = false;      // the NVML query exceeded its timeout
};

enum class Detail {
  identity,  // index, UUID, PCI address, name, minor, MIG mode: the fastest
  errors,    // also the ECC counts, row remapping and recovery action
  readings,  // everything except the processes
  processes,
};

// Driver errors are reported in the result, not thrown.
Inventory list_gpus(Detail detail = Detail::readings, std::chrono::nanoseconds timeout = std::chrono::seconds(20));

// `id` is nvidia-smi's index, a UUID or a UUID prefix, or a PCI address. Throws std::invalid_argument, whose message
// lists the available GPUs, unless exactly one matches.
const Gpu& find_gpu(const std::vector<Gpu>& gpus, std::string_view id);

// Lists the GPUs that a child process could use under CUDA_VISIBLE_DEVICES and CUDA_DEVICE_ORDER, in CUDA's order. If
// indices are ambiguous (different models, fastest first, or a GPU that CUDA may skip), queries CUDA in a helper.
std::vector<Gpu> list_visible_gpus(const std::vector<Gpu>& gpus);

}  // namespace cuwarden::gpu
