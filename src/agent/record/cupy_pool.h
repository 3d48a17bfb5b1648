// Makes each CuPy array an allocation of its own, for the tools that check bounds.
#pragma once

#include <string_view>

namespace cuwarden::agent {

inline bool is_cupy_allocator(std::string_view library_path) { return library_path.contains("/cupy/cuda/memory."); }

// Replaces CuPy's default pool with cudaMallocAsync, once the interpreter next runs.
void bypass_cupy_pool();

}  // namespace cuwarden::agent
