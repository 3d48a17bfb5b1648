// Fences (fence.h) inside a graph: before its host nodes, signals, and copies or memsets of observable memory.
//
// They are nodes that are added to the program's graph while the driver instantiates it, or updates an executable from
// it, and are removed afterwards. So the program's node handles stay valid. A graph with allocation nodes keeps its
// fences, because the driver removes no node from such a graph.
//
// Once a context has a graph that needs the fence kernel (fence_kernel.h), that kernel precedes each fence, since any
// graph may launch such a one. A conditional node's body, and a graph for launch from the device, cannot have memory
// operations, so they get only the kernel. fault/containment.h hides what runs behind it after the dump.
#pragma once

#include "agent/runtime/api_call.h"

namespace cuwarden::agent {

// Each forwards the call with fences in `graph`, and again without them if the driver rejects those.
CUresult instantiate_with_fences(Call& call, const CUgraphExec* executable, CUgraph graph, bool is_for_device_launch);
CUresult update_with_fences(Call& call, CUgraphExec executable, CUgraph graph);
CUresult update_child_with_fences(Call& call, CUgraphExec executable, CUgraph child);

void unregister_graph_fences(CUgraphExec executable);

}  // namespace cuwarden::agent
