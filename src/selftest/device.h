// The worker's access to its GPU. The process exits after the test, so nothing is freed.
#pragma once

#include <span>
#include <string_view>

#include "selftest/driver.h"
#include "selftest/kernels/test_parameters.h"

namespace cuwarden::selftest {

// Retains the primary context of CUDA device `ordinal`, and makes it current.
CUcontext activate_primary_context(int ordinal);

CUdeviceptr allocate_device_memory(size_t bytes);
uint64_t get_free_memory();

bool is_mps_client();

// Returns true if a display, other jobs or the host share the GPU. Call it before allocating large buffers, which would
// count as another job.
bool is_gpu_shared();

// Allocates host memory that kernels can write.
template <class T>
std::span<T> allocate_pinned_memory(size_t count) {
  void* memory = nullptr;
  CU_CALL(cuMemAllocHost, &memory, count * sizeof(T));
  return {static_cast<T*>(memory), count};
}

// CUDA's device 0, with the kernels loaded.
class Device {
 public:
  Device();

  CUcontext context;
  int capability;  // 90 for sm_90
  uint32_t sm_count;
  uint32_t shared_bytes;  // the per-block maximum, so that an SM runs only one block
  bool is_shared;

  // Under MIG, returns the parent GPU's UUID.
  static std::string get_uuid();
  static bool is_mig_instance();

  // Returns null if the loaded image has no kernel for `unit`.
  CUfunction find_kernel(std::string_view unit) const;

  // Waits for the default stream, and throws Timeout after 5 s. `reports` identify the SM that hung, if any.
  static void wait_for_stream(std::span<const BlockReport> reports = {});

 private:
  CUmodule module_;
};

template <class Argument>
void launch_kernel(CUfunction kernel, uint32_t block_count, uint32_t shared_bytes, Argument argument) {
  void* arguments[] = {&argument};
  CU_CALL(cuLaunchKernel, kernel, block_count, 1, 1, kThreads, 1, 1, shared_bytes, nullptr, arguments, nullptr);
}

}  // namespace cuwarden::selftest
