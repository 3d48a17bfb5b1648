#include "base/system.h"

#include <unistd.h>

#include <csignal>

namespace cuwarden {

fs::path get_system_path(std::string_view absolute_path) { return absolute_path; }

std::string get_system_tool(std::string_view name) { return std::string(name); }

unsigned get_effective_user() { return geteuid(); }

void send_signal(int pid, int signal_number) {
  if (pid > 1) kill(pid, signal_number);
}

}  // namespace cuwarden
