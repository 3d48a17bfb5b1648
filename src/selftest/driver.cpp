#include "selftest/driver.h"

#include <dlfcn.h>

#include <format>

#include "trace/sticky_errors.h"

namespace cuwarden::selftest {

void* get_driver_library() {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  static const std::string failure = library == nullptr ? dlerror() : "";
  if (library == nullptr) throw std::runtime_error(std::format("the CUDA driver cannot be loaded ({})", failure));
  return library;
}

std::string get_error_name(CUresult status) {
  const char* name = nullptr;
  CU_TRY(cuGetErrorName, status, &name);
  return name != nullptr ? name : std::format("CUDA error {}", static_cast<int>(status));
}

void require_success(CUresult status, const char* call) {
  if (status == CUDA_SUCCESS) return;
  // The test kernels are correct, so an exception that the GPU raises in them is a hardware fault.
  if (const trace::StickyError* error = trace::find_sticky_error(status); error != nullptr && error->raised_by_gpu) {
    const std::string message = std::format("the GPU raised {}", get_error_name(status));
    if (status == CUDA_ERROR_ECC_UNCORRECTABLE || status == CUDA_ERROR_NVLINK_UNCORRECTABLE) throw Fault(message);
    throw KernelException(message);
  }
  throw std::runtime_error(std::format("{} gave {}", call, get_error_name(status)));
}

}  // namespace cuwarden::selftest
