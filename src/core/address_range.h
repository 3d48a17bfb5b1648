// The two representations of a range of addresses.
#pragma once

#include <cstdint>

namespace cuwarden {

struct AddressRange {
  uint64_t address = 0;
  uint64_t size = 0;
};

struct AddressInterval {
  uint64_t begin = 0;
  uint64_t end = 0;  // exclusive

  uint64_t size() const { return end - begin; }
};

}  // namespace cuwarden
