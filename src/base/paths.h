// The paths of cuwarden's own files.
#pragma once

#include "base/files.h"

namespace cuwarden {

// The directory of incidents, histories and quarantine records. It may be missing or unwritable.
fs::path get_state_directory();

// The same for another user's environment and home directory.
fs::path resolve_state_directory(std::string (*get_variable)(const char* name), const fs::path& home_directory);

// Returns $HOME, or a nonexistent directory if that is unset or relative.
fs::path get_home_directory();

fs::path get_executable_path();

// The directory of the agent's libraries, relative to the executable, so that the installation is relocatable.
fs::path get_library_directory();

}  // namespace cuwarden
