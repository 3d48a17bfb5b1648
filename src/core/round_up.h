#pragma once

#include <cstdint>

namespace cuwarden {

constexpr uint64_t round_up(uint64_t size, uint64_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

}  // namespace cuwarden
