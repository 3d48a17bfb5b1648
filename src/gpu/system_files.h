// The /proc and /sys of base/system.h, which tests replace with a directory.
#pragma once

#include <optional>
#include <string_view>

#include "base/procfs.h"

namespace cuwarden::gpu {

fs::path get_process_directory(int pid);
fs::path get_pci_directory(std::string_view pci);

std::optional<ProcessStat> read_process_stat(int pid);

}  // namespace cuwarden::gpu
