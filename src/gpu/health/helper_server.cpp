#include "gpu/health/helper_server.h"

#include <cuda.h>
#include <unistd.h>

#include <array>
#include <format>
#include <map>
#include <stdexcept>

#include "base/procfs.h"
#include "base/system.h"
#include "gpu/device/gpu_processes.h"
#include "gpu/device/nvml_device.h"
#include "gpu/health/json.h"
#include "gpu/scanner.h"

#define CUDA(...) CUWARDEN_CALL(cuda, CUDA_ERROR_NOT_FOUND, __VA_ARGS__)

namespace cuwarden::gpu {
namespace {

void write_response_line(const std::string& line) { write_all(STDOUT_FILENO, line + "\n", "the helper response"); }

// The kernel module lists its GPUs even when NVML fails.
std::vector<Gpu> list_kernel_module_gpus() {
  std::vector<Gpu> gpus;
  for (const fs::path& directory : list_directory(get_system_path("/proc/driver/nvidia/gpus"))) {
    const std::string text = read_system_file(directory / "information");
    const std::string_view uuid = find_field_value(text, "GPU UUID:");
    gpus.push_back({.index = static_cast<int>(gpus.size()),
                    .uuid = std::string(uuid.find('?') == std::string_view::npos ? uuid : ""),
                    .pci = normalize_pci_address(directory.filename().native()),
                    .name = std::string(find_field_value(text, "Model:")),
                    .minor = Scanner(find_field_value(text, "Device Minor:")).read_number<int>()});
  }
  return gpus;
}

void add_device_users(Gpu& gpu, const std::vector<OpenDevices>& device_users) {
  for (const auto& [process, minors] : device_users) {
    if (gpu.minor && minors.contains(*gpu.minor)) gpu.processes.push_back(process);
  }
}

// Each response line supersedes the previous one with more data, so a call that blocks loses only the later data.
void serve_inventory(Detail detail) {
  const std::vector<OpenDevices> device_users =
      detail == Detail::processes ? scan_open_devices() : std::vector<OpenDevices>{};
  Inventory inventory{.gpus = list_kernel_module_gpus()};
  for (Gpu& gpu : inventory.gpus) {
    gpu.error = "the driver gave no answer about it";
    add_device_users(gpu, device_users);
  }
  write_response_line(to_json(inventory, kInventoryFields).to_string());

  if (const nvmlReturn_t status = initialize_nvml(); status != NVML_SUCCESS) {
    inventory.nvml_status = status;
    inventory.error = describe_nvml_status(status);
    write_response_line(to_json(inventory, kInventoryFields).to_string());
    return;
  }
  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE + 1> version{};
  NVML(nvmlSystemGetDriverVersion, version.data(), version.size() - 1);
  inventory.driver_version = version.data();

  std::vector<Device> devices = open_devices();
  // Both lists are in PCI order, but a container's NVML sees fewer than the module.
  const std::vector<Gpu> module_gpus = std::exchange(inventory.gpus, {});
  for (auto& [handle, gpu] : devices) {
    if ((gpu.uuid.empty() || gpu.pci.empty()) && module_gpus.size() == devices.size()) {
      const Gpu& module_gpu = module_gpus[gpu.index];
      std::tie(gpu.uuid, gpu.pci, gpu.name, gpu.minor) =
          std::tie(module_gpu.uuid, module_gpu.pci, module_gpu.name, module_gpu.minor);
    }
    add_device_users(gpu, device_users);
    inventory.gpus.push_back(gpu);
    if (detail != Detail::identity && gpu.error.empty())
      inventory.gpus.back().error = "the driver gave no answer about it";
  }
  write_response_line(to_json(inventory, kInventoryFields).to_string());
  for (Device& device : devices) {
    if (detail == Detail::identity || device.handle == nullptr) continue;
    detail == Detail::errors ? read_errors(device) : read_all_readings(device);
    if (detail == Detail::processes) add_context_processes(device);
    inventory.gpus[device.gpu.index] = device.gpu;
    write_response_line(to_json(inventory, kInventoryFields).to_string());
  }
}

CudaEnumeration query_cuda_driver() {
  void* cuda = dlopen("libcuda.so.1", RTLD_LAZY);
  if (cuda == nullptr) return {.installed = false, .error = dlerror()};
  if (const CUresult status = CUDA(cuInit, 0); status != CUDA_SUCCESS) {
    const char* name = nullptr;
    CUDA(cuGetErrorName, status, &name);
    return {.status = status,
            .error = std::format("error {} ({})", static_cast<int>(status), name != nullptr ? name : "no name")};
  }
  int count = 0;
  CUDA(cuDeviceGetCount, &count);
  CudaEnumeration enumeration{.devices = std::vector<CudaDevice>(count)};
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    std::array<char, 64> pci{};
    int watchdog = 0;
    if (CUDA(cuDeviceGet, &device, ordinal) != CUDA_SUCCESS) continue;
    CUDA(cuDeviceGetPCIBusId, pci.data(), pci.size() - 1, device);
    enumeration.devices[ordinal].pci = normalize_pci_address(pci.data());
    // The unversioned call returns the whole GPU's UUID under MIG too.
    if (CUuuid uuid{}; call_library<decltype(cuDeviceGetUuid)>(cuda, "cuDeviceGetUuid", CUDA_ERROR_NOT_FOUND, &uuid,
                                                               device) == CUDA_SUCCESS)
      enumeration.devices[ordinal].uuid = format_uuid(uuid.bytes);
    if (CUDA(cuDeviceGetAttribute, &watchdog, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, device) == CUDA_SUCCESS) {
      enumeration.devices[ordinal].watchdog = watchdog != 0;
    }
  }
  return enumeration;
}

void print_xid(const Gpu& gpu, uint64_t code, std::string_view message = {}) {
  write_response_line(std::format("[{:.6f}] NVRM: Xid (PCI:{}): {}, {}", get_uptime(), gpu.pci, code, message));
}

// Writes events in the kernel log's format, so that one parser handles both sources.
void serve_xids() {
  nvmlEventSet_t events = nullptr;
  if (initialize_nvml() != NVML_SUCCESS || NVML(nvmlEventSetCreate, &events) != NVML_SUCCESS) return;
  std::vector<Device> devices = open_devices();
  std::erase_if(devices, [&](const Device& device) {
    write_response_line(std::format("NVRM: GPU at PCI:{}: {}", device.gpu.pci, device.gpu.uuid));
    return device.handle == nullptr ||
           NVML(nvmlDeviceRegisterEvents, device.handle, nvmlEventTypeXidCriticalError, events) != NVML_SUCCESS;
  });
  if (devices.empty()) return;
  // An event has only a code, so its severity comes from the recovery action, which the driver updates shortly after.
  std::map<int, unsigned> recovery_numbers;
  nvmlEventData_t event{};
  for (nvmlReturn_t status = NVML_ERROR_TIMEOUT; status == NVML_SUCCESS || status == NVML_ERROR_TIMEOUT;) {
    for (Device& device : devices) {
      const std::optional<unsigned> number = read_recovery_number(device);
      if (number && std::exchange(recovery_numbers[device.gpu.index], *number) != *number)
        print_xid(device.gpu, kRecoveryActionXid, std::format("NVML's recovery action changed to {:#x}", *number));
    }
    status = NVML(nvmlEventSetWait, events, &event, status == NVML_SUCCESS ? 500 : 60'000);
    for (const auto& [handle, gpu] : devices) {
      nvmlUtilization_t rates{};
      if (status == NVML_SUCCESS && event.device == handle) {
        if (event.eventData != kRecoveryActionXid || !recovery_numbers.contains(gpu.index))
          print_xid(gpu, event.eventData);
      } else if (status == NVML_ERROR_GPU_IS_LOST && NVML(nvmlDeviceGetUtilizationRates, handle, &rates) == status) {
        write_response_line(std::format("[{:.6f}] NVRM: GPU {}: GPU has fallen off the bus.", get_uptime(), gpu.pci));
      }
    }
  }
}

}  // namespace

void serve_query(std::string_view query_name) {
  if (const std::optional<Detail> detail = find_enum_value(kInventoryQueryNames, query_name))
    return serve_inventory(*detail);
  if (query_name == "cuda")
    return write_response_line(to_json(query_cuda_driver(), kCudaEnumerationFields).to_string());
  if (query_name == "health") return write_response_line(to_json(update_health(), kHealthReportFields).to_string());
  if (query_name == "xids") return serve_xids();
  throw std::invalid_argument(std::format("{} has no query '{}'", kHelperCommand, query_name));
}

}  // namespace cuwarden::gpu
