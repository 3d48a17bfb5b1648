#pragma once

#include <span>
#include <vector>

#include "agent/runtime/driver_api.h"

namespace cuwarden::agent {

struct GraphNode {
  CUgraph graph;  // that holds it
  CUgraphNode handle;
  CUgraphNodeType type;
  bool is_in_conditional_body = false;
};

// A kernel can change such a node's arguments, which the host never sees.
inline bool is_device_updatable(CUgraphNode node) {
  CUkernelNodeAttrValue value{};
  return DRIVER(cuGraphKernelNodeGetAttribute)(node, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value) ==
             CUDA_SUCCESS &&
         value.deviceUpdatableKernelNode.deviceUpdatable != 0;
}

// The driver reports a conditional node's bodies only when the node is added.
void record_conditional_bodies(CUgraphNode node, std::span<const CUgraph> bodies);

// In the order of their creation. The nodes of a child graph or a body follow the node that holds it.
std::vector<GraphNode> list_graph_nodes(CUgraph graph);

}  // namespace cuwarden::agent
