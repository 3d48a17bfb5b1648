#include "gpu/health/system_status.h"

#include <algorithm>

#include "gpu/health/health_cache.h"
#include "gpu/system_files.h"
#include "gpu/xid/kernel_log.h"

namespace cuwarden::gpu {
namespace {

// Also reads sysfs, because NVML misses a text console and reports nothing for an unresponsive GPU.
std::optional<bool> detect_display(const Gpu& gpu) {
  const fs::path device = get_pci_directory(gpu.pci);
  for (const fs::path& card : list_directory(device / "drm")) {
    for (const fs::path& connector : list_directory(card)) {
      if (read_system_file(connector / "enabled") == "enabled") return true;
    }
  }
  if (!gpu.display && read_system_file(device / "boot_vga") == "1") return true;
  return gpu.display;
}

GpuStatus collect_gpu_status(const Gpu& gpu, const CudaEnumeration& cuda, const std::vector<Gpu>& visible,
                             const KernelLog& log) {
  GpuStatus gpu_status{evaluate_gpu(gpu, log)};
  gpu_status.gpu.display = detect_display(gpu);
  if (const auto visible_gpu = std::ranges::find(visible, gpu.pci, &Gpu::pci); visible_gpu != visible.end())
    gpu_status.cuda_index = visible_gpu - visible.begin();
  if (const auto device = std::ranges::find(cuda.devices, gpu.pci, &CudaDevice::pci); device != cuda.devices.end())
    gpu_status.watchdog = device->watchdog;
  return gpu_status;
}

// A GPU that the driver has removed may appear only in the log.
void add_unlisted_lost_gpus(std::vector<Gpu>& gpus, const KernelLog& log) {
  for (const XidEvent& event : log.events) {
    const bool is_unlisted = event.lost && !event.pci.empty() && std::ranges::count(gpus, event.pci, &Gpu::pci) == 0;
    if (is_unlisted)
      gpus.push_back({.index = static_cast<int>(gpus.size()),
                      .uuid = event.uuid,
                      .pci = event.pci,
                      .name = "unlisted",
                      .lost = true});
  }
}

}  // namespace

Health SystemStatus::get_health() const {
  Health worst = gpus.empty() ? Health::unknown : Health::healthy;
  if (init_failure) worst = init_failure->is_malfunction() ? Health::faulty : Health::unknown;
  for (const GpuStatus& gpu_status : gpus) worst = std::max(worst, gpu_status.assessment.health);
  return worst;
}

SystemStatus collect_system_status(std::chrono::nanoseconds timeout) {
  Inventory inventory = list_gpus(Detail::processes, timeout);
  // A driver that blocked one helper would block the next as well.
  const CudaEnumeration cuda =
      inventory.timed_out ? CudaEnumeration{.timed_out = true} : enumerate_cuda_devices(Visibility::all, timeout);
  const std::optional<KernelLog> log = read_current_boot_log();
  const KernelLog events = log.value_or(KernelLog{});
  HostConfiguration host = read_host_configuration();
  host.has_uvm_fatal_error = std::ranges::any_of(events.events, is_machine_wide);
  SystemStatus system_status{inventory.driver_version, inventory.error, find_init_failure(inventory, cuda, host),
                             log.has_value()};

  std::vector<Gpu> usable = inventory.gpus;
  std::erase_if(usable,
                [&](const Gpu& gpu) { return std::ranges::count(cuda.devices, gpu.pci, &CudaDevice::pci) == 0; });
  // CUDA omits a GPU that it cannot initialize, and numbers the others without it.
  for (size_t i = 0; i < usable.size(); ++i) usable[i].index = i;
  const std::vector<Gpu> visible = list_visible_gpus(usable);
  // A container reads the host's log, which also covers GPUs that were never assigned to it.
  if (!host.in_container) add_unlisted_lost_gpus(inventory.gpus, events);
  for (const Gpu& gpu : inventory.gpus) system_status.gpus.push_back(collect_gpu_status(gpu, cuda, visible, events));
  // So that the next `run` reaches the same verdict.
  if (system_status.get_health() != Health::healthy) invalidate_health_cache();
  return system_status;
}

}  // namespace cuwarden::gpu
