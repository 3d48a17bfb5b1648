#include "base/paths.h"

#include "core/environment.h"

namespace cuwarden {

fs::path get_home_directory() {
  const fs::path home = get_environment_variable("HOME");
  return home.is_absolute() ? home : "/nonexistent";
}

fs::path resolve_state_directory(std::string (*get_variable)(const char* name), const fs::path& home_directory) {
  if (const fs::path configured = get_variable("CUWARDEN_STATE_DIR"); !configured.empty())
    return fs::absolute(configured);
  if (const fs::path state = get_variable("XDG_STATE_HOME"); state.is_absolute()) return state / "cuwarden";
  return home_directory / ".local/state/cuwarden";
}

fs::path get_state_directory() { return resolve_state_directory(get_environment_variable, get_home_directory()); }

fs::path get_executable_path() { return fs::read_symlink("/proc/self/exe"); }

fs::path get_library_directory() { return get_executable_path().parent_path().parent_path() / "lib/cuwarden"; }

}  // namespace cuwarden
