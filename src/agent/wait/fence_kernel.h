// The GPU itself schedules a conditional node's body, and a graph for launch from the device. If a last store faults
// there, the rest of the graph, waits and barriers all pass at once, and only the faulting multiprocessor stops. A
// kernel with a block on every multiprocessor therefore does not finish until the dump is written.
#pragma once

#include "agent/runtime/streams.h"

namespace cuwarden::agent {

// Sets `context.fence_kernel`, unless the context is stalled or the driver fails. The context unloads it.
void load_fence_kernel(Context& context);

// Both need that member to be set.
CUDA_KERNEL_NODE_PARAMS get_fence_launch(const Context& context);
void queue_fence_kernel(const Context& context, CUstream handle);

}  // namespace cuwarden::agent
