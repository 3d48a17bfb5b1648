#pragma once

#include <array>
#include <cstdint>

namespace cuwarden {

// The x, y and z of a size or an index in a grid or a block.
using Dim3 = std::array<uint32_t, 3>;

}  // namespace cuwarden
