// Under --guard, the driver loads a copy of the program's code with error barriers before its exits
// (code/transform/exit_barrier.h). Libraries load a fatbin only when they first need it, and the driver would
// decompress it then anyway.
#pragma once

#include "agent/runtime/tool.h"

namespace cuwarden::agent::guard {

// Implements Tool::load_module(), for all of the process's GPUs. Falls back to `image` if the driver rejects the copy.
CUresult load_with_exit_barriers(Bytes image, const JitOptions& options, const LoadImage& next);

}  // namespace cuwarden::agent::guard
