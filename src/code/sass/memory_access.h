// Classification of a memory access.
#pragma once

#include <cstdint>

namespace cuwarden::code {

enum class AccessType : uint8_t { read, write, atomic };

// A generic address is global unless it is in the shared or the local window.
enum class AddressSpace : uint8_t { generic, global, shared, local, constant };

}  // namespace cuwarden::code
