// Executable graphs. Their nodes are read from the driver when they are instantiated, which covers captured, built
// and cloned graphs alike; a replay then costs one record.
#pragma once

#include "agent/runtime/api_call.h"

namespace cuwarden::agent {

inline CUfunction get_node_function(const CUDA_KERNEL_NODE_PARAMS& node) {
  return node.func != nullptr ? node.func : reinterpret_cast<CUfunction>(node.kern);
}

// The node of the operation that `stream` has just captured, or null.
CUgraphNode find_last_captured_node(CUstream stream);

// Each records the stack at which the program created a node.
void record_node_origin(CUgraphNode node, const Kernel& kernel, Id stack);
void record_captured_launch(CUstream stream, const Kernel& kernel, Id stack);

void record_instantiation(Call& call, CUgraphExec executable, CUgraph graph);
void record_update(Call& call, CUgraphExec executable, CUgraph graph);
using NodeParameters = std::variant<CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS>;
void record_node_update(Call& call, CUgraphExec executable, CUgraphNode node, const NodeParameters& parameters);

// Also for a change that is not tracked: later replays are recorded without nodes, never with outdated ones.
void invalidate_graph(CUgraphExec executable);

// Sets `graph` and `number` in `replay`, and reports any node that still holds a freed pointer.
void record_replay(CUgraphExec executable, trace::Operation& replay);

void mark_freed_in_graphs(const trace::Allocation& freed);

}  // namespace cuwarden::agent
