// The access of GPU health and recovery to /proc, /sys, /dev, system tools and other processes. Tests link their own
// definitions instead of system.cpp, and so cannot reach the real ones.
#pragma once

#include <string>
#include <string_view>

#include "base/files.h"

namespace cuwarden {

fs::path get_system_path(std::string_view absolute_path);

// Returns the executable for `name`, such as "modprobe" or "nvidia-smi".
std::string get_system_tool(std::string_view name);

unsigned get_effective_user();

// For processes that are not children of this one.
void send_signal(int pid, int signal_number);

}  // namespace cuwarden
