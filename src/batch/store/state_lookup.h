// Finds a job file's state directory when --state does not name it.
#pragma once

#include <string>

#include "batch/store/state_directory.h"

namespace cuwarden::batch {

// For a runner: FILE.cuwarden in the working directory, since that is where the commands run. If that belongs to
// another job file of the same name, it is FILE.2.cuwarden, and so on.
StateDirectory select_state_directory(const std::string& file);

// For `batch status FILE`: also checks the directory of `file`, and the latest batch. Throws if `file` has no batch.
StateDirectory find_state_directory(const std::string& file);

}  // namespace cuwarden::batch
