// Finds the real libcuda.so.1 without loading it, which would take longer than all the rest of the start-up.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace cuwarden::supervise {

// Searches in the loader's order: `library_path` (as in LD_LIBRARY_PATH), its cache, then the system directories. In
// the directory of an outer session, returns that session's driver, never its agent. Resolves symbolic links.
std::optional<fs::path> find_driver(std::string_view library_path);

// Returns the files that an ld.so.cache lists under `soname`, in order of preference.
std::vector<fs::path> find_cached_libraries(std::string_view cache, std::string_view soname);

// Splits a list such as LD_LIBRARY_PATH, and keeps empty entries.
std::vector<std::string> split_path_list(std::string_view list);

}  // namespace cuwarden::supervise
