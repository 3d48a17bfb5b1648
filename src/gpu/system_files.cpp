#include "gpu/system_files.h"

#include <format>

#include "base/system.h"

namespace cuwarden::gpu {

fs::path get_process_directory(int pid) { return get_system_path(std::format("/proc/{}", pid)); }

fs::path get_pci_directory(std::string_view pci) {
  return get_system_path(std::format("/sys/bus/pci/devices/{}.0", pci));
}

std::optional<ProcessStat> read_process_stat(int pid) {
  return cuwarden::read_process_stat(pid, get_system_path("/proc"));
}

}  // namespace cuwarden::gpu
