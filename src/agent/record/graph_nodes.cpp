#include "agent/record/graph_nodes.h"

#include <mutex>
#include <unordered_map>

#include "agent/runtime/agent_state.h"

namespace cuwarden::agent {
namespace {

// A destroyed node's entry stays until another conditional node gets its handle. Such a node cannot be cloned.
struct BodyRegistry {
  std::mutex mutex;
  std::unordered_map<CUgraphNode, std::vector<CUgraph>> bodies;
};

auto& body_registry = make_immortal<BodyRegistry>();

std::vector<CUgraph> get_conditional_bodies(CUgraphNode node) {
  const std::lock_guard lock(body_registry.mutex);
  return body_registry.bodies[node];
}

void append_graph_nodes(std::vector<GraphNode>& nodes, CUgraph graph, bool is_in_body) {
  size_t count = 0;
  if (DRIVER(cuGraphGetNodes)(graph, nullptr, &count) != CUDA_SUCCESS || count == 0) return;
  std::vector<CUgraphNode> handles(count);
  if (DRIVER(cuGraphGetNodes)(graph, handles.data(), &count) != CUDA_SUCCESS) return;
  for (CUgraphNode handle : handles) {
    CUgraphNodeType type{};
    CUgraph child = nullptr;
    if (DRIVER(cuGraphNodeGetType)(handle, &type) != CUDA_SUCCESS) continue;
    nodes.push_back({graph, handle, type, is_in_body});
    if (type == CU_GRAPH_NODE_TYPE_GRAPH && DRIVER(cuGraphChildGraphNodeGetGraph)(handle, &child) == CUDA_SUCCESS)
      append_graph_nodes(nodes, child, is_in_body);
    if (type != CU_GRAPH_NODE_TYPE_CONDITIONAL) continue;
    for (CUgraph body : get_conditional_bodies(handle)) append_graph_nodes(nodes, body, true);
  }
}

}  // namespace

void record_conditional_bodies(CUgraphNode node, std::span<const CUgraph> bodies) {
  const std::lock_guard lock(body_registry.mutex);
  body_registry.bodies[node].assign(bodies.begin(), bodies.end());
}

std::vector<GraphNode> list_graph_nodes(CUgraph graph) {
  std::vector<GraphNode> nodes;
  append_graph_nodes(nodes, graph, false);
  return nodes;
}

}  // namespace cuwarden::agent
