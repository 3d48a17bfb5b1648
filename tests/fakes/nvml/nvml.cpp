// A fake NVML for the fake driver's GPUs. It proves nothing about the real library. Control files in $FAKE_SYSTEM:
//   nvml-init           the code with which nvmlInit fails; -1 hangs
//   xids                lines of "INDEX CODE", each delivered as an event; nvmlEventSetCreate creates `watched`
//   gpu-N/status        the code with which every call about GPU N fails, 15 for a lost one; -1 hangs
//   gpu-N/processes     lines of "PID BYTES"; one counts only while proc/PID exists, or if there is no proc/
//   gpu-N/NAME          a reading, by the names below; -1 makes it unsupported
#include <nvml.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "fakes/driver/machine.h"

namespace {

namespace fs = std::filesystem;
using cuwarden::fake::Gpu;

fs::path get_fake_system_path(const std::string& name) {
  const char* root_directory = std::getenv("FAKE_SYSTEM");
  return fs::path(root_directory != nullptr ? root_directory : "/dev/null") / name;
}

long long read_number(const fs::path& path, long long default_value) {
  long long value = 0;
  return std::ifstream(path) >> value ? value : default_value;
}

nvmlReturn_t read_status(const fs::path& path) {
  const long long status = read_number(path, NVML_SUCCESS);
  if (status < 0) std::this_thread::sleep_for(std::chrono::minutes(2));
  return static_cast<nvmlReturn_t>(status);
}

nvmlDevice_t make_handle(uintptr_t index) { return reinterpret_cast<nvmlDevice_t>(index + 1); }
Gpu get_gpu(nvmlDevice_t device) { return {static_cast<int>(reinterpret_cast<uintptr_t>(device) - 1)}; }
fs::path get_device_file(nvmlDevice_t device, const char* name) {
  return get_fake_system_path("gpu-" + std::to_string(get_gpu(device).index)) / name;
}
nvmlReturn_t read_device_status(nvmlDevice_t device) { return read_status(get_device_file(device, "status")); }

template <class Value>
nvmlReturn_t read_device_value(nvmlDevice_t device, const char* name, long long default_value, Value* value) {
  const long long number = read_number(get_device_file(device, name), default_value);
  if (number < 0) return NVML_ERROR_NOT_SUPPORTED;
  *value = static_cast<Value>(number);
  return read_device_status(device);
}

nvmlReturn_t copy_text(const std::string& text, char* destination, unsigned size) {
  if (text.size() >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::memcpy(destination, text.c_str(), text.size() + 1);
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlInit() { return read_status(get_fake_system_path("nvml-init")); }
const char* nvmlErrorString(nvmlReturn_t) { return "Unknown Error"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned size) { return copy_text("580.65.06", version, size); }

nvmlReturn_t nvmlDeviceGetCount(unsigned* count) {
  *count = cuwarden::fake::get_gpu_count();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  *device = make_handle(index);
  return read_device_status(*device);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
  return copy_text(get_gpu(device).get_uuid(), uuid, size);
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t, char* name, unsigned size) {
  return copy_text(Gpu::get_name(), name, size);
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, get_gpu(device).get_pci_bus(), 0);
  return read_device_status(device);
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* minor) {
  return read_device_value(device, "minor", get_gpu(device).index, minor);
}
nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t* state) {
  return read_device_value(device, "display", 0, state);
}
nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t* state) {
  return read_device_value(device, "persistence", 0, state);
}
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned, nvmlEnableState_t* state) {
  return read_device_value(device, "nvlink", -1, state);
}
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current_mode, unsigned*) {
  return read_device_value(device, "mig", 0, current_mode);
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  return read_device_value(device, "milliwatts", 70'000, power);
}
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* limit) {
  return read_device_value(device, "limit", 700'000, limit);
}
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return read_device_value(device, "busy", 0, &rates->gpu);
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned* celsius) {
  return read_device_value(device, "temperature", 35, celsius);
}
nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, nvmlTemperatureThresholds_t, unsigned* celsius) {
  return read_device_value(device, "slowdown", 89, celsius);
}
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long* reasons) {
  return read_device_value(device, "throttling", 0, reasons);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  *minor = 0;
  return read_device_value(device, "major", 9, major);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  memory->total = Gpu::get_total_memory();
  return read_device_value(device, "used", 0, &memory->used);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t,
                                         unsigned long long* count) {
  return read_device_value(device, type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "ecc-corrected" : "ecc-uncorrected", 0,
                           count);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned*, unsigned*, unsigned* pending, unsigned* failed) {
  read_device_value(device, "remap-pending", 0, pending);
  return read_device_value(device, "remap-failed", 0, failed);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  for (int i = 0; i < count; ++i) {
    fields[i].nvmlReturn = fields[i].fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
                               ? read_device_value(device, "recovery", 0, &fields[i].value.uiVal)
                               : NVML_ERROR_NOT_SUPPORTED;
  }
  return read_device_status(device);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* processes) {
  const unsigned capacity = std::exchange(*count, 0);
  std::ifstream lines(get_device_file(device, "processes"));
  for (nvmlProcessInfo_t process{}; *count < capacity && lines >> process.pid >> process.usedGpuMemory;) {
    if (!fs::exists(get_fake_system_path("proc")) ||
        fs::exists(get_fake_system_path("proc") / std::to_string(process.pid)))
      processes[(*count)++] = process;
  }
  return read_device_status(device);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t*) {
  const std::ofstream marker(get_fake_system_path("watched"));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long, nvmlEventSet_t) {
  return read_device_status(device);
}

nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t, nvmlEventData_t* event, unsigned) {
  static int delivered_count = 0;
  std::ifstream lines(get_fake_system_path("xids"));
  for (int line = 0, index = 0; lines >> index >> event->eventData; ++line) {
    if (line < delivered_count) continue;
    ++delivered_count;
    event->device = make_handle(index);
    event->eventType = nvmlEventTypeXidCriticalError;
    return NVML_SUCCESS;
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return NVML_ERROR_TIMEOUT;
}
