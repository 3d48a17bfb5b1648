#include "gpu/device/gpu_processes.h"

#include <pwd.h>
#include <unistd.h>

#include "base/system.h"
#include "gpu/scanner.h"
#include "gpu/system_files.h"

namespace cuwarden::gpu {
namespace {

// Returns the process's own systemd service, or "". A job also belongs to the unit that started it, such as cron or
// slurmd, and that unit must not be stopped.
std::string find_service(int pid, const std::string& name) {
  const std::string cgroups = read_system_file(get_process_directory(pid) / "cgroup");
  Scanner scanner(cgroups);
  if (!scanner.skip_past_marker(":/system.slice/")) return {};
  const std::string_view unit = scanner.read_token();
  const bool is_own_service =
      unit.starts_with("nvidia") || unit.starts_with("dcgm") || (!name.empty() && unit.starts_with(name));
  return is_own_service && unit.ends_with(".service") && unit.find('/') == std::string_view::npos ? std::string(unit)
                                                                                                  : "";
}

// Sessions are compared because, in a container, PID 1 may be the shell that started the process.
bool is_reparented(const ProcessStat& stat) {
  const auto parent = read_process_stat(stat.parent_pid);
  return parent && (stat.parent_pid == 1 || parent->name == "systemd") && parent->session_id != stat.session_id;
}

}  // namespace

std::optional<GpuProcess> read_gpu_process(int pid, bool uses_cuda) {
  const auto stat = read_process_stat(pid);
  if (!stat) return std::nullopt;
  const std::string status = read_system_file(get_process_directory(pid) / "status");
  GpuProcess process{.pid = pid,
                     .name = stat->name,
                     .uid = Scanner(find_field_value(status, "Uid:")).read_number(),
                     .service = find_service(pid, stat->name),
                     .start_time = stat->start_ticks,
                     .uses_cuda = uses_cuda,
                     .stopped = stat->state == 'T' || stat->state == 't',
                     .uninterruptible = stat->state == 'D' || stat->state == 'Z'};
  // A desktop starts all its programs from systemd, so only CUDA processes are classified as orphaned.
  process.orphaned = uses_cuda && process.service.empty() && is_reparented(*stat);
  if (process.uid) {
    const passwd* user = getpwuid(*process.uid);
    process.user = user != nullptr ? user->pw_name : std::to_string(*process.uid);
  }
  return process;
}

std::vector<OpenDevices> scan_open_devices() {
  std::vector<OpenDevices> device_users;
  for (const fs::path& directory : list_directory(get_system_path("/proc"))) {
    const auto pid = Scanner(directory.filename().native()).read_number<int>();
    if (!pid || pid == getpid()) continue;
    std::set<int> minors;
    bool uses_cuda = false;
    for (const fs::path& descriptor : list_directory(directory / "fd")) {
      const std::string target = read_link_target(descriptor);
      Scanner name(target);
      if (!name.consume_prefix("/dev/nvidia")) continue;
      uses_cuda |= name.consume_prefix("-uvm");
      if (const auto minor = name.read_number()) minors.insert(*minor);
    }
    if (minors.empty() && !uses_cuda) continue;
    if (auto process = read_gpu_process(*pid, uses_cuda))
      device_users.push_back({std::move(*process), std::move(minors)});
  }
  return device_users;
}

}  // namespace cuwarden::gpu
