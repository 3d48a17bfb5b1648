#include "recover/planner_input.h"

#include <unistd.h>

#include "base/invoking_user.h"
#include "base/system.h"
#include "gpu/device/gpu_processes.h"
#include "gpu/system_files.h"

namespace cuwarden::recover {

bool is_recovery_forbidden() {
  const std::string value = get_invoking_user_variable("CUWARDEN_NO_RECOVERY");
  return !value.empty() && value != "0";
}

PlannerInput collect_planner_input(const gpu::SystemStatus& system_status, const gpu::GpuStatus& target) {
  const fs::path drm = get_system_path("/sys/module/nvidia_drm");
  PlannerInput input{.gpu = target.gpu,
                     .required_action = target.assessment.required_action,
                     .ancestor_pids = list_ancestor_pids(),
                     .invoking_user = get_invoking_user(),
                     .is_root = get_effective_user() == 0,
                     .is_forbidden = is_recovery_forbidden(),
                     .in_container = !gpu::is_host_pid_namespace(),
                     // Only root may read the parameter.
                     .is_held_by_drm = is_present(drm) && read_system_file(drm / "parameters/modeset") != "N",
                     .is_primary = read_system_file(gpu::get_pci_directory(target.gpu.pci) / "boot_vga") == "1"};
  if (system_status.init_failure) input.init_failure = system_status.init_failure->kind;
  for (const gpu::GpuStatus& gpu_status : system_status.gpus) {
    if (&gpu_status != &target) input.other_gpus.push_back(gpu_status.gpu);
  }
  for (const gpu::OpenDevices& device_user : gpu::scan_open_devices()) {
    if (device_user.process.uses_cuda) input.uvm_users.push_back(device_user.process);
  }
  input.ancestor_pids.push_back(getpid());
  return input;
}

}  // namespace cuwarden::recover
