// JSON field tables of the device queries, for the helper protocol and `status --json`. Unknown values are omitted.
#pragma once

#include "base/json.h"
#include "gpu/device/cuda_devices.h"
#include "gpu/device/inventory.h"

namespace cuwarden::gpu {

extern const FieldTable<Gpu> kGpuFields;
extern const FieldTable<Inventory> kInventoryFields;
extern const FieldTable<CudaEnumeration> kCudaEnumerationFields;

}  // namespace cuwarden::gpu
