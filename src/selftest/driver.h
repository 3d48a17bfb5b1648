// Calls into the CUDA driver, which is loaded on first use.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "gpu/device/dynamic_library.h"

namespace cuwarden::selftest {

// A GPU fault, which ends the test with Verdict::fail. Any other exception gives Verdict::untested.
struct Fault : std::runtime_error {
  explicit Fault(const std::string& what, std::optional<uint32_t> sm = {}) : std::runtime_error(what), sm(sm) {}
  std::optional<uint32_t> sm;
};

// Work that takes milliseconds did not complete. The GPU is hung, unless another process is stalling it.
struct Timeout : Fault {
  using Fault::Fault;
};

// A sticky error that any program can cause. Under MPS it reaches every client on the GPU.
struct KernelException : Fault {
  using Fault::Fault;
};

void* get_driver_library();
std::string get_error_name(CUresult status);
void require_success(CUresult status, const char* call);

}  // namespace cuwarden::selftest

#define CU_TRY(...) CUWARDEN_CALL(cuwarden::selftest::get_driver_library(), CUDA_ERROR_NOT_FOUND, __VA_ARGS__)
#define CU_CALL(call, ...) cuwarden::selftest::require_success(CU_TRY(call, __VA_ARGS__), #call)
