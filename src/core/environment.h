#pragma once

#include <cstdlib>
#include <string>

namespace cuwarden {

// Returns "" if the variable is unset. Use std::getenv() where unset differs from empty.
inline std::string get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace cuwarden
