#include "recover/commands.h"

#include <algorithm>
#include <format>

#include "base/system.h"
#include "base/text.h"
#include "gpu/system_files.h"

namespace cuwarden::recover {
namespace {

// A write to /sys can block indefinitely, so it also runs in a subprocess.
Command make_shell_command(std::string script) { return {"sh", "-c", std::move(script)}; }

void add_pci_reset(std::vector<SystemChange>& changes, const std::string& pci) {
  const std::string device = quote_for_shell(gpu::get_pci_directory(pci).native());
  const std::string bus = quote_for_shell(get_system_path("/sys/bus/pci").native());
  changes.push_back(
      {make_shell_command(std::format("echo {}.0 > {}/drivers/nvidia/unbind", pci, bus)),
       make_shell_command(std::format("[ -e {}/driver ] || echo {}.0 > {}/drivers/nvidia/bind", device, pci, bus)),
       true});
  // The kernel resets the whole bus here only if no other device is on it.
  changes.push_back({make_shell_command(std::format("[ ! -e {0}/driver ] && echo 1 > {0}/reset", device))});
  changes.push_back({make_shell_command(std::format("echo 1 > {}/remove", device)),
                     make_shell_command(std::format("echo 1 > {}/rescan", bus))});
}

}  // namespace

std::vector<SystemChange> list_step_changes(const Step& step, const gpu::Gpu& gpu) {
  // Without -i, nvidia-smi acts on every GPU.
  const std::string id = gpu.uuid.empty() ? gpu.pci + ".0" : gpu.uuid;
  std::vector<SystemChange> changes;
  if (step.kind >= StepKind::reset && gpu.persistence == true) {
    changes.push_back({{"nvidia-smi", "-i", id, "-pm", "0"}, {"nvidia-smi", "-i", id, "-pm", "1"}});
  }
  for (const gpu::GpuProcess& process : step.processes) {
    const Command stop{"systemctl", "stop", process.service};
    if (!process.service.empty() && std::ranges::count(changes, stop, &SystemChange::apply) == 0)
      changes.push_back({stop, {"systemctl", "start", process.service}});
  }
  if (step.unloads_drm) changes.push_back({{"modprobe", "-r", "nvidia_drm"}, {"modprobe", "nvidia_drm", "modeset=1"}});
  if (step.kind == StepKind::reload_uvm)
    changes.push_back({{"modprobe", "-r", "nvidia_uvm"}, {"modprobe", "nvidia_uvm"}});
  if (step.kind == StepKind::reset) changes.push_back({{"nvidia-smi", "-i", id, "-r"}, {}, true});
  if (step.kind == StepKind::pci_reset) add_pci_reset(changes, gpu.pci);
  return changes;
}

std::string format_shell_command(const Command& command) {
  if (command.size() == 3 && command[0] == "sh") return command[2];
  std::string text;
  for (const std::string& argument : command) text += (text.empty() ? "" : " ") + quote_for_shell(argument);
  return text;
}

}  // namespace cuwarden::recover
