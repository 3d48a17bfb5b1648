#pragma once

#include <set>

#include "agent/runtime/tool.h"
#include "code/container/fatbin.h"

namespace cuwarden::agent {

// Compiles `image` for the current context. Only the driver's linker exposes the cubin that it compiles from PTX.
code::Buffer link_cubin(Bytes image, CUjitInputType type, const JitOptions& options);

int query_architecture(CUdevice device);   // 90 for sm_90
const std::set<int>& get_architectures();  // of all of the process's GPUs

}  // namespace cuwarden::agent
