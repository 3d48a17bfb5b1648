// Checks the kernels of graphs. The executable gets the variants, and the program's graph has them only while the
// driver reads it. All of these take the state's lock.
#pragma once

#include "agent/runtime/api_call.h"

namespace cuwarden::agent::sanitize {

// After `launch` was captured. A framework frees and reuses tensors during a capture, so their bounds are known only
// now.
void record_captured_launch(Call& call, const Launch& launch);

// As the methods of Tool.
CUresult load_checked_graph(Call& call, const GraphLoad& load, const Submit& next);
void update_checked_node(Call& call, CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch);
CUresult launch_checked_graph(Stream* stream, CUgraphExec executable, const trace::Operation& replay,
                              const Submit& next);
void drop_checked_graph(CUgraphExec executable);
void drop_checked_graphs(const Context& context);

}  // namespace cuwarden::agent::sanitize
