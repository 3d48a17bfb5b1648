#include "gpu/health/init_failure.h"

#include <cuda.h>
#include <nvml.h>
#include <unistd.h>

#include "base/procfs.h"
#include "base/system.h"

namespace cuwarden::gpu {
namespace {

using enum InitFailure::Kind;

std::optional<InitFailure> find_missing_component(const Inventory& inventory, const CudaEnumeration& cuda,
                                                  const HostConfiguration& host) {
  const bool is_driver_loaded = host.is_module_loaded || inventory.error.empty();
  if (!is_driver_loaded && !host.has_gpu) {
    return InitFailure{no_gpu, "this machine shows no NVIDIA GPU",
                       "If it has one, switch it off and check the card's seating and power."};
  }
  if (!is_driver_loaded && host.is_nouveau_loaded) {
    return InitFailure{not_loaded, "the nouveau driver has the GPU",
                       "Install NVIDIA's driver, blacklist nouveau and reboot."};
  }
  if (!is_driver_loaded) {
    return InitFailure{
        not_loaded, "NVIDIA's kernel module is not loaded",
        "Run `sudo modprobe nvidia`. If that fails, install the driver for this kernel; under Secure Boot "
        "it must be signed."};
  }
  if (host.in_container && !host.has_control_device && !inventory.error.empty()) {
    return InitFailure{not_in_container, "this container was started without the GPU",
                       "Start it again with the GPU, as by `docker run --gpus all`."};
  }
  if (!cuda.installed) {
    return InitFailure{
        no_library, "the driver's library does not load: " + cuda.error,
        "Install the driver's compute libraries; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility."};
  }
  if (cuda.status == CUDA_ERROR_STUB_LIBRARY) {
    return InitFailure{no_library, "the toolkit's stub of libcuda is found before the driver's own",
                       "Remove the `stubs` directory from LD_LIBRARY_PATH."};
  }
  if (host.has_control_device && !host.can_open_control_device && !host.in_container) {
    return InitFailure{no_permission, "this user may not open /dev/nvidiactl",
                       "Join the group that owns it, often `video`, or ask the scheduler for a GPU."};
  }
  return std::nullopt;
}

InitFailure classify_malfunction(const Inventory& inventory, const CudaEnumeration& cuda,
                                 const HostConfiguration& host) {
  const int nvml = inventory.nvml_status;
  if (host.in_container && (nvml == NVML_ERROR_UNKNOWN || nvml == NVML_ERROR_OPERATING_SYSTEM)) {
    return {container_lost,
            "this container has lost its access to the GPU, as after `systemctl daemon-reload` on the host",
            "Recreate the container. The GPU needs no reset."};
  }
  if (host.has_uvm_fatal_error)
    return {uvm_fatal, "nvidia_uvm reported a fatal error", "Reboot; reloading the module does not clear it."};
  if (cuda.status == CUDA_ERROR_SYSTEM_NOT_READY) {
    return {fabric, "the NVSwitch fabric is not ready",
            "Run `sudo systemctl restart nvidia-fabricmanager`; its version must match the driver's."};
  }
  if (cuda.status >= CUDA_ERROR_MPS_CONNECTION_FAILED && cuda.status <= CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED) {
    return {mps, "the MPS server rejects new clients: " + cuda.error, "Restart nvidia-cuda-mps-control."};
  }
  if (inventory.error.empty() && cuda.status == CUDA_ERROR_UNKNOWN) {
    const char* cause = host.is_uvm_loaded
                            ? "nvidia-smi works but CUDA does not, which is how nvidia_uvm fails after a suspend"
                            : "the nvidia_uvm module is not loaded";
    return {uvm, cause,
            host.in_container ? "Reload nvidia_uvm on the host, then recreate the container."
                              : "Reload nvidia_uvm with `sudo cuwarden recover --yes`."};
  }
  return {unexplained, cuda.error, "Give the kernel log to cuwarden: `sudo dmesg | cuwarden explain -`."};
}

}  // namespace

HostConfiguration read_host_configuration() {
  const auto has_system_path = [](const char* path) { return is_present(get_system_path(path)); };
  HostConfiguration host{
      .is_module_loaded = has_system_path("/sys/module/nvidia") || has_system_path("/proc/driver/nvidia/version"),
      .is_nouveau_loaded = has_system_path("/sys/module/nouveau"),
      .is_uvm_loaded = has_system_path("/sys/module/nvidia_uvm"),
      .in_container = !is_host_pid_namespace(),
      .has_control_device = has_system_path("/dev/nvidiactl"),
      .can_open_control_device = access(get_system_path("/dev/nvidiactl").c_str(), R_OK | W_OK) == 0};
  for (const fs::path& device : list_directory(get_system_path("/sys/bus/pci/devices"))) {
    host.has_gpu |=
        read_system_file(device / "vendor") == "0x10de" && read_system_file(device / "class").starts_with("0x03");
  }
  return host;
}

std::optional<InitFailure> find_init_failure(const Inventory& inventory, const CudaEnumeration& cuda,
                                             const HostConfiguration& host) {
  if (inventory.timed_out || cuda.timed_out)
    return InitFailure{hung, "the driver does not respond",
                       "See what `sudo cuwarden recover` can do; if nothing, reboot."};
  if (cuda.error.empty()) return std::nullopt;
  if (inventory.nvml_status == NVML_ERROR_LIB_RM_VERSION_MISMATCH || cuda.status == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ||
      cuda.status == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) {
    return InitFailure{mismatch, "the loaded kernel module and the driver's libraries are different versions",
                       inventory.error.empty()
                           ? "Remove the other libcuda, often in a `compat` directory, from the library path."
                           : "The driver was upgraded while in use: reboot."};
  }
  if (auto init_failure = find_missing_component(inventory, cuda, host)) return init_failure;
  return classify_malfunction(inventory, cuda, host);
}

}  // namespace cuwarden::gpu
