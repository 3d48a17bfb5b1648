// NVML, for helper processes only.
#pragma once

#include <nvml.h>

#include <string>
#include <vector>

#include "gpu/device/dynamic_library.h"
#include "gpu/device/inventory.h"

// The calls that replace the deprecated ones are missing from the drivers that most machines run.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define NVML(...) CUWARDEN_CALL(::cuwarden::gpu::get_nvml_library(), NVML_ERROR_FUNCTION_NOT_FOUND, __VA_ARGS__)

namespace cuwarden::gpu {

void* get_nvml_library();

nvmlReturn_t initialize_nvml();
std::string describe_nvml_status(nvmlReturn_t status);

struct Device {
  nvmlDevice_t handle = nullptr;  // null if NVML cannot open the GPU
  Gpu gpu;
};

// Fills in the Detail::identity fields of each device.
std::vector<Device> open_devices();

void read_all_readings(Device& device);
void read_errors(Device& device);  // the fields of Detail::errors

// Returns NVML's number for the driver's recovery action. Absent before driver 570.
std::optional<unsigned> read_recovery_number(Device& device);

// Adds the processes that have a context on the GPU to `device.gpu.processes`.
void add_context_processes(Device& device);

}  // namespace cuwarden::gpu
