#include "gpu/device/json.h"

namespace cuwarden::gpu {
namespace {

const FieldTable<GpuProcess> kGpuProcessFields{Omit::if_empty_string,
                                               {{"pid", &GpuProcess::pid},
                                                {"name", &GpuProcess::name},
                                                {"uid", &GpuProcess::uid},
                                                {"user", &GpuProcess::user},
                                                {"service", &GpuProcess::service},
                                                {"memory", &GpuProcess::memory},
                                                {"started", &GpuProcess::start_time},
                                                {"cuda", &GpuProcess::uses_cuda},
                                                {"stopped", &GpuProcess::stopped},
                                                {"orphaned", &GpuProcess::orphaned},
                                                {"stuck", &GpuProcess::uninterruptible}}};

const FieldTable<CudaDevice> kCudaDeviceFields{
    Omit::if_empty_string,
    {{"pci", &CudaDevice::pci}, {"uuid", &CudaDevice::uuid}, {"watchdog", &CudaDevice::watchdog}}};

}  // namespace

const FieldTable<Gpu> kGpuFields{Omit::if_empty_string,
                                 {{"index", &Gpu::index},
                                  {"uuid", &Gpu::uuid},
                                  {"pci", &Gpu::pci},
                                  {"name", &Gpu::name},
                                  {"minor", &Gpu::minor},
                                  {"lost", &Gpu::lost},
                                  {"error", &Gpu::error},
                                  {"display", &Gpu::display},
                                  {"persistence", &Gpu::persistence},
                                  {"mig", &Gpu::mig},
                                  {"compute_capability", &Gpu::compute_capability},
                                  {"nvlink", &Gpu::nvlink},
                                  {"temperature", &Gpu::temperature},
                                  {"slowdown_temperature", &Gpu::slowdown_temperature},
                                  {"power", &Gpu::power},
                                  {"power_limit", &Gpu::power_limit},
                                  {"utilization", &Gpu::utilization},
                                  {"throttling", &Gpu::throttling},
                                  {"memory_total", &Gpu::memory_total},
                                  {"memory_used", &Gpu::memory_used},
                                  {"ecc_corrected", &Gpu::ecc_corrected},
                                  {"ecc_uncorrected", &Gpu::ecc_uncorrected},
                                  {"remap_pending", &Gpu::remap_pending},
                                  {"remap_failed", &Gpu::remap_failed},
                                  {"recovery_action", &Gpu::recovery_action, kRecoveryActionNames},
                                  {"unknown_recovery_action", &Gpu::unknown_recovery_action},
                                  {"holders", &Gpu::processes, kGpuProcessFields}}};

const FieldTable<Inventory> kInventoryFields{Omit::if_empty_string,
                                             {{"gpus", &Inventory::gpus, kGpuFields},
                                              {"driver_version", &Inventory::driver_version},
                                              {"error", &Inventory::error},
                                              {"nvml_status", &Inventory::nvml_status}}};

const FieldTable<CudaEnumeration> kCudaEnumerationFields{Omit::if_empty_string,
                                                         {{"installed", &CudaEnumeration::installed},
                                                          {"status", &CudaEnumeration::status},
                                                          {"error", &CudaEnumeration::error},
                                                          {"devices", &CudaEnumeration::devices, kCudaDeviceFields}}};

}  // namespace cuwarden::gpu
