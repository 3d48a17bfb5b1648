// The helper process's side of gpu/device/helper_protocol.h.
#pragma once

#include <string_view>

#include "gpu/device/helper_protocol.h"

namespace cuwarden::gpu {

// Writes the response to standard output. Throws std::invalid_argument for an unknown `query_name`.
void serve_query(std::string_view query_name);

}  // namespace cuwarden::gpu
