#pragma once

#include <cstdint>

namespace cuwarden {

// The position of a kernel parameter in a launch's argument bytes.
struct Parameter {
  uint32_t offset = 0;
  uint32_t size = 0;

  bool operator==(const Parameter&) const = default;
};

}  // namespace cuwarden
