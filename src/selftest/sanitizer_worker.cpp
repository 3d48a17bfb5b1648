#include "selftest/sanitizer_worker.h"

#include <unistd.h>

#include <format>

#include "base/files.h"
#include "base/text.h"
#include "selftest/device.h"
#include "selftest/sanitizer_cases.h"

namespace cuwarden::selftest {
namespace {

// With less, the agent could fail to load a variant for a reason that is not the engine's.
constexpr uint64_t kMinFreeMemoryForValidation = uint64_t{64} << 20;

void print_worker_line(std::string_view line) {
  write_all(STDOUT_FILENO, std::format("{}\n", line), "standard output");
}

}  // namespace

int print_cuda_architectures() try {
  const CUresult status = CU_TRY(cuInit, 0);
  if (status == CUDA_ERROR_NO_DEVICE || status == CUDA_ERROR_STUB_LIBRARY) return 0;
  require_success(status, "cuInit");
  int device_count = 0;
  CU_CALL(cuDeviceGetCount, &device_count);
  for (int ordinal = 0; ordinal < device_count; ++ordinal) {
    CUdevice device = 0;
    int major = 0, minor = 0;
    std::array<char, 128> name{}, pci{};
    CU_CALL(cuDeviceGet, &device, ordinal);
    CU_CALL(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    CU_CALL(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    CU_CALL(cuDeviceGetName, name.data(), name.size() - 1, device);
    CU_CALL(cuDeviceGetPCIBusId, pci.data(), pci.size() - 1, device);
    print_worker_line(std::format("{} {} ({})", major * 10 + minor, name.data(), pci.data()));
  }
  return 0;
} catch (const std::exception& error) {
  print_worker_line(error.what());
  return 1;
}

int run_sanitizer_cases(int ordinal) try {
  activate_primary_context(ordinal);
  CUmodule module = nullptr;
  CU_CALL(cuModuleLoadData, &module, build_sanitizer_ptx().c_str());
  SanitizerWords words = make_sanitizer_input();
  CUdeviceptr input = allocate_device_memory(sizeof words), output = allocate_device_memory(sizeof words);
  CUdeviceptr table = allocate_device_memory(sizeof input);
  if (const uint64_t free_bytes = get_free_memory(); free_bytes < kMinFreeMemoryForValidation)
    throw std::runtime_error(std::format("the GPU has only {} free", format_bytes(free_bytes)));
  CU_CALL(cuMemcpyHtoD, input, words.data(), sizeof words);
  CU_CALL(cuMemcpyHtoD, table, &input, sizeof input);
  // It waits, because the agent loads a variant only while the context is idle.
  const auto clear_output = [&] {
    CU_CALL(cuMemsetD32, output, 0, words.size());
    Device::wait_for_stream();
  };
  clear_output();  // a GPU that is too busy to run this is no evidence against the sanitizer

  for (const SanitizerCase& test_case : list_sanitizer_cases()) {
    CUfunction kernel = nullptr;
    CU_CALL(cuModuleGetFunction, &kernel, module, test_case.kernel_name);
    print_worker_line(std::format("{}{}", kSanitizerKernelPrefix, test_case.kernel_name));
    for (uint32_t overrun = 0; overrun <= 1; ++overrun) {
      void* arguments[] = {&input, &output, &table, &overrun};
      clear_output();
      CU_CALL(cuLaunchKernel, kernel, SanitizerCase::kBlockCount, 1, 1, SanitizerCase::kBlockSize, 1, 1, 0, nullptr,
              arguments, nullptr);
      Device::wait_for_stream();
      CU_CALL(cuMemcpyDtoH, words.data(), output, sizeof words);
      if (const auto checked = check_sanitizer_output(test_case, overrun, words); !checked)
        throw std::runtime_error(checked.error());
    }
  }
  // The agent then reads the final counts.
  CUdevice device = 0;
  CU_CALL(cuDeviceGet, &device, ordinal);
  CU_CALL(cuDevicePrimaryCtxReset, device);
  return 0;
} catch (const std::exception& error) {
  print_worker_line(error.what());
  return 1;
}

}  // namespace cuwarden::selftest
