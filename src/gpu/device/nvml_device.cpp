#include "gpu/device/nvml_device.h"

#include <algorithm>
#include <array>
#include <format>
#include <span>

#include "gpu/device/gpu_processes.h"

namespace cuwarden::gpu {
namespace {

// Returns the value that `function` writes through its last argument, or nullopt if it fails.
#define READ(Type, function, ...)                                                                                    \
  [&] {                                                                                                              \
    Type value{};                                                                                                    \
    const bool read = record_nvml_status(device, NVML(function, device.handle, __VA_ARGS__ __VA_OPT__(, ) & value)); \
    return read ? std::optional(value) : std::nullopt;                                                               \
  }()

bool record_nvml_status(Device& device, nvmlReturn_t status) {
  if (status == NVML_ERROR_GPU_IS_LOST) device.gpu.lost = true;
  if (status == NVML_ERROR_RESET_REQUIRED) device.gpu.recovery_action = Action::reset_gpu;
  if (status == NVML_ERROR_GPU_IS_LOST || status == NVML_ERROR_RESET_REQUIRED)
    device.gpu.error = describe_nvml_status(status);
  return status == NVML_SUCCESS;
}

template <class Flag>
std::optional<bool> to_optional_bool(const std::optional<Flag>& flag) {
  return flag ? std::optional(*flag != 0) : std::nullopt;
}

void read_identity(Device& device) {
  Gpu& gpu = device.gpu;
  std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE + 1> text{};
  if (record_nvml_status(device, NVML(nvmlDeviceGetUUID, device.handle, text.data(), text.size() - 1)))
    gpu.uuid = text.data();
  if (record_nvml_status(device, NVML(nvmlDeviceGetName, device.handle, text.data(), text.size() - 1)))
    gpu.name = text.data();
  if (const auto pci = READ(nvmlPciInfo_t, nvmlDeviceGetPciInfo)) gpu.pci = normalize_pci_address(pci->busId);
  gpu.minor = READ(unsigned, nvmlDeviceGetMinorNumber);
  unsigned mig = 0;
  if (READ(unsigned, nvmlDeviceGetMigMode, &mig)) gpu.mig = mig == NVML_DEVICE_MIG_ENABLE;
}

std::vector<std::string> list_throttle_reasons(unsigned long long reasons) {
  constexpr auto kThermal = nvmlClocksEventReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;
  constexpr auto kBrake = nvmlClocksThrottleReasonHwPowerBrakeSlowdown;
  std::vector<std::string> names;
  if ((reasons & nvmlClocksEventReasonSwPowerCap) != 0) names.emplace_back("power-cap");
  if ((reasons & kThermal) != 0) names.emplace_back("thermal");
  if ((reasons & kBrake) != 0) names.emplace_back("power-brake");
  if ((reasons & nvmlClocksThrottleReasonHwSlowdown) != 0 && (reasons & (kThermal | kBrake)) == 0)
    names.emplace_back("hardware");
  return names;
}

void read_configuration(Device& device) {
  Gpu& gpu = device.gpu;
  gpu.display = to_optional_bool(READ(nvmlEnableState_t, nvmlDeviceGetDisplayActive));
  gpu.persistence = to_optional_bool(READ(nvmlEnableState_t, nvmlDeviceGetPersistenceMode));
  int major = 0;
  if (const auto minor = READ(int, nvmlDeviceGetCudaComputeCapability, &major))
    gpu.compute_capability = major * 10 + *minor;
  for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS && gpu.nvlink != true; ++link) {
    const auto up = to_optional_bool(READ(nvmlEnableState_t, nvmlDeviceGetNvLinkState, link));
    if (!up) break;
    gpu.nvlink = up;
  }
}

void read_load(Device& device) {
  Gpu& gpu = device.gpu;
  gpu.temperature = READ(unsigned, nvmlDeviceGetTemperature, NVML_TEMPERATURE_GPU);
  gpu.slowdown_temperature = READ(unsigned, nvmlDeviceGetTemperatureThreshold, NVML_TEMPERATURE_THRESHOLD_SLOWDOWN);
  if (const auto milliwatts = READ(unsigned, nvmlDeviceGetPowerUsage)) gpu.power = *milliwatts / 1e3;
  if (const auto milliwatts = READ(unsigned, nvmlDeviceGetEnforcedPowerLimit)) gpu.power_limit = *milliwatts / 1e3;
  if (const auto rates = READ(nvmlUtilization_t, nvmlDeviceGetUtilizationRates)) gpu.utilization = rates->gpu;
  gpu.throttling =
      list_throttle_reasons(READ(unsigned long long, nvmlDeviceGetCurrentClocksThrottleReasons).value_or(0));
  // Version 1 of this call counts the driver's reserved memory as used.
  nvmlMemory_v2_t memory{.version = nvmlMemory_v2};
  if (record_nvml_status(device, NVML(nvmlDeviceGetMemoryInfo_v2, device.handle, &memory))) {
    gpu.memory_total = memory.total;
    gpu.memory_used = memory.used;
  }
}

}  // namespace

void read_errors(Device& device) {
  Gpu& gpu = device.gpu;
  gpu.ecc_corrected =
      READ(unsigned long long, nvmlDeviceGetTotalEccErrors, NVML_MEMORY_ERROR_TYPE_CORRECTED, NVML_VOLATILE_ECC);
  gpu.ecc_uncorrected =
      READ(unsigned long long, nvmlDeviceGetTotalEccErrors, NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC);
  // Ampere and later GPUs remap rows; earlier ones retire pages.
  unsigned corrected_rows = 0;
  unsigned uncorrected_rows = 0;
  unsigned pending = 0;
  gpu.remap_failed =
      to_optional_bool(READ(unsigned, nvmlDeviceGetRemappedRows, &corrected_rows, &uncorrected_rows, &pending));
  gpu.remap_pending = to_optional_bool(READ(nvmlEnableState_t, nvmlDeviceGetRetiredPagesPendingStatus));
  if (gpu.remap_failed) gpu.remap_pending = pending != 0;
  if (const std::optional<unsigned> number = read_recovery_number(device)) {
    const std::optional<Action> action = decode_recovery_action(*number);
    if (!action) gpu.unknown_recovery_action = number;
    gpu.recovery_action = std::max(gpu.recovery_action, action);
  }
}

std::optional<unsigned> read_recovery_number(Device& device) {
  nvmlFieldValue_t field{.fieldId = NVML_FI_DEV_GET_GPU_RECOVERY_ACTION};
  const bool succeeded = record_nvml_status(device, NVML(nvmlDeviceGetFieldValues, device.handle, 1, &field));
  return succeeded && field.nvmlReturn == NVML_SUCCESS ? std::optional(field.value.uiVal) : std::nullopt;
}

void* get_nvml_library() {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  return library;
}

nvmlReturn_t initialize_nvml() { return get_nvml_library() != nullptr ? NVML(nvmlInit) : NVML_ERROR_LIBRARY_NOT_FOUND; }

std::string describe_nvml_status(nvmlReturn_t status) {
  switch (status) {
    case NVML_ERROR_LIBRARY_NOT_FOUND: return "the NVIDIA driver's library libnvidia-ml.so.1 is not installed";
    case NVML_ERROR_DRIVER_NOT_LOADED: return "the NVIDIA driver is not loaded";
    case NVML_ERROR_LIB_RM_VERSION_MISMATCH: return "the loaded NVIDIA driver and its libraries are different versions";
    case NVML_ERROR_GPU_IS_LOST: return "the GPU has fallen off the bus";
    case NVML_ERROR_RESET_REQUIRED: return "the GPU will not respond until it is reset";
    default: break;
  }
  const char* text = CUWARDEN_CALL(get_nvml_library(), static_cast<const char*>("no text"), nvmlErrorString, status);
  return std::format("NVML reported error {} ({})", static_cast<int>(status), text);
}

std::vector<Device> open_devices() {
  unsigned count = 0;
  NVML(nvmlDeviceGetCount, &count);
  std::vector<Device> devices(count);
  for (unsigned index = 0; index < count; ++index) {
    Device& device = devices[index];
    device.gpu.index = index;
    const nvmlReturn_t status = NVML(nvmlDeviceGetHandleByIndex, index, &device.handle);
    if (record_nvml_status(device, status)) {
      read_identity(device);
    } else {
      device.handle = nullptr;
      device.gpu.error = describe_nvml_status(status);
    }
  }
  return devices;
}

void read_all_readings(Device& device) {
  read_configuration(device);
  read_load(device);
  read_errors(device);
}

void add_context_processes(Device& device) {
  std::vector<nvmlProcessInfo_t> contexts(4096);
  const auto add_processes = [&](unsigned count, bool uses_cuda) {
    for (const nvmlProcessInfo_t& context : std::span(contexts).first(count)) {
      const int pid = context.pid;
      std::vector<GpuProcess>& processes = device.gpu.processes;
      auto process = std::ranges::find(processes, pid, &GpuProcess::pid);
      if (process == processes.end()) {
        // In a container, this may be a host PID, which here denotes another process or none.
        const auto local_process = is_host_pid_namespace() ? read_gpu_process(pid, uses_cuda) : std::nullopt;
        process = processes.insert(process, local_process.value_or(GpuProcess{.pid = pid, .uses_cuda = uses_cuda}));
      }
      if (context.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE))
        process->memory = context.usedGpuMemory;
    }
  };
  unsigned count = contexts.size();
  if (NVML(nvmlDeviceGetComputeRunningProcesses, device.handle, &count, contexts.data()) == NVML_SUCCESS)
    add_processes(count, true);
  count = contexts.size();
  if (NVML(nvmlDeviceGetGraphicsRunningProcesses, device.handle, &count, contexts.data()) == NVML_SUCCESS)
    add_processes(count, false);
}

}  // namespace cuwarden::gpu
