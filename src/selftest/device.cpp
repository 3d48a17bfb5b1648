#include "selftest/device.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <thread>

#include "base/text.h"
#include "gpu/device/inventory.h"
#include "selftest/functional_units.h"
#include "selftest/images.h"

namespace cuwarden::selftest {
namespace {

using namespace std::chrono_literals;

constexpr auto kKernelTimeout = 5s;                           // for work that takes milliseconds
constexpr uint64_t kMaxContextFootprint = uint64_t{3} << 29;  // upper bound for an empty context

CUdevice get_cuda_device(int ordinal) {
  CUdevice device = 0;
  CU_CALL(cuInit, 0);
  CU_CALL(cuDeviceGet, &device, ordinal);
  return device;
}

// Returns 0 for an attribute that the driver does not support.
int get_device_attribute(CUdevice_attribute attribute_id) {
  int value = 0;
  CU_TRY(cuDeviceGetAttribute, &value, attribute_id, get_cuda_device(0));
  return value;
}

CUmodule load_kernels(int capability) {
  const std::vector<Image> images = list_images(capability);
  if (images.empty()) {
    throw std::runtime_error(std::format("the tests need sm_75 or later, and this GPU is sm_{}", capability));
  }
  CUresult status = CUDA_SUCCESS;
  for (const Image& image : images) {
    CUmodule module = nullptr;
    status = CU_TRY(cuModuleLoadData, &module, image.machine_code);
    if (status != CUDA_SUCCESS) status = CU_TRY(cuModuleLoadData, &module, image.get_portable_ptx().c_str());
    if (status == CUDA_SUCCESS) return module;
  }
  throw std::runtime_error(
      std::format("the driver loads neither the embedded cubin nor the PTX ({}); it must be release "
                  "450 or later, with its PTX compiler installed",
                  get_error_name(status)));
}

[[noreturn]] void throw_timeout(std::span<const BlockReport> reports) {
  const std::string waited = format_duration(kKernelTimeout);
  const auto has_finished = [](const BlockReport& report) { return report.last_sm != kNoSm; };
  const auto hung_block =
      std::ranges::find_if(reports, [&](auto& report) { return report.first_sm != kNoSm && !has_finished(report); });
  if (hung_block != reports.end() && std::ranges::any_of(reports, has_finished)) {
    throw Timeout(std::format("SM {} hung for {}", hung_block->first_sm, waited), hung_block->first_sm);
  }
  throw Timeout(std::format("the GPU hung for {}", waited));
}

}  // namespace

CUcontext activate_primary_context(int ordinal) {
  CUcontext context = nullptr;
  CU_CALL(cuDevicePrimaryCtxRetain, &context, get_cuda_device(ordinal));
  CU_CALL(cuCtxSetCurrent, context);
  return context;
}

CUdeviceptr allocate_device_memory(size_t bytes) {
  CUdeviceptr address = 0;
  CU_CALL(cuMemAlloc, &address, bytes);
  return address;
}

uint64_t get_free_memory() {
  size_t free = 0;
  size_t total = 0;
  CU_CALL(cuMemGetInfo, &free, &total);
  return free;
}

bool is_mps_client() { return get_device_attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != 0; }

bool is_gpu_shared() {
  size_t free = 0;
  size_t total = 0;
  CU_CALL(cuMemGetInfo, &free, &total);
  return total - free > kMaxContextFootprint || get_device_attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != 0 ||
         get_device_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0 || is_mps_client();
}

Device::Device()
    : context(activate_primary_context(0)),
      capability(10 * get_device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                 get_device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
      sm_count(get_device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)),
      shared_bytes(get_device_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)),
      is_shared(is_gpu_shared()),
      module_(load_kernels(capability)) {}

std::string Device::get_uuid() {
  // Version 2 of the call, which cuda.h selects, returns a MIG instance's own UUID.
  const auto query_uuid = reinterpret_cast<decltype(&cuDeviceGetUuid)>(dlsym(get_driver_library(), "cuDeviceGetUuid"));
  CUuuid uuid{};
  require_success(query_uuid(&uuid, get_cuda_device(0)), "cuDeviceGetUuid");
  return gpu::format_uuid(uuid.bytes);
}

bool Device::is_mig_instance() {
  CUuuid instance_uuid{};
  return CU_TRY(cuDeviceGetUuid, &instance_uuid, get_cuda_device(0)) == CUDA_SUCCESS &&
         gpu::format_uuid(instance_uuid.bytes) != get_uuid();
}

CUfunction Device::find_kernel(std::string_view unit) const {
  CUfunction function = nullptr;
  const CUresult status = CU_TRY(cuModuleGetFunction, &function, module_, get_kernel_name(unit).c_str());
  if (status == CUDA_ERROR_NOT_FOUND) return nullptr;
  require_success(status, "cuModuleGetFunction");
  return function;
}

void Device::wait_for_stream(std::span<const BlockReport> reports) {
  std::chrono::nanoseconds waited{};
  CUresult status = CUDA_SUCCESS;
  while ((status = CU_TRY(cuStreamQuery, nullptr)) == CUDA_ERROR_NOT_READY) {
    if (waited > kKernelTimeout) throw_timeout(reports);
    const auto sleep_start = std::chrono::steady_clock::now();
    std::this_thread::sleep_for(20us);
    // Time that this process spent stopped or suspended does not count.
    waited += std::min<std::chrono::nanoseconds>(std::chrono::steady_clock::now() - sleep_start, 100ms);
  }
  require_success(status, "cuStreamQuery");
}

}  // namespace cuwarden::selftest
