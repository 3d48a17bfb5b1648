// Redirects system access to the directory $FAKE_SYSTEM, which the end-to-end tests populate.
#include "base/system.h"

#include <csignal>
#include <cstdlib>
#include <fstream>

namespace cuwarden {

fs::path get_system_path(std::string_view absolute_path) {
  const char* root_directory = std::getenv("FAKE_SYSTEM");
  return fs::path(root_directory != nullptr && *root_directory == '/' ? root_directory : "/dev/null") /
         fs::path(absolute_path).relative_path();
}

std::string get_system_tool(std::string_view name) { return get_system_path("/bin") / name; }

unsigned get_effective_user() {
  unsigned user = 0;
  std::ifstream(get_system_path("/user")) >> user;
  return user;
}

void send_signal(int pid, int signal_number) {
  const fs::path process = get_system_path("/proc") / std::to_string(pid);
  std::ofstream(get_system_path("/calls"), std::ios::app) << "kill -" << signal_number << ' ' << pid << '\n';
  if (signal_number == SIGCONT || fs::exists(process / ("ignores-" + std::to_string(signal_number)))) return;
  if (fs::exists(process / "is-the-cause")) fs::remove(get_system_path("/faulty-0"));
  fs::remove_all(process);
}

}  // namespace cuwarden
