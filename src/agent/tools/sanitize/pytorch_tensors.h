// Adds each tensor of PyTorch's caching allocator to the buffer map, and pads it.
#pragma once

namespace cuwarden::agent::sanitize {

// Call when the process allocates what may be a slab. Returns whether PyTorch's tensors are tracked.
bool track_pytorch_tensors();

}  // namespace cuwarden::agent::sanitize
