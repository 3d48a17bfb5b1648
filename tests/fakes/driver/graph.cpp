// Graphs. Nodes run one at a time, in insertion order, which is kept consistent with the dependencies.
#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

struct CUgraphExec_st {
  std::vector<Node*> source_nodes;
  std::vector<Work> steps;
  bool is_for_device = false;
};

namespace {

Graph& to_graph(CUgraph graph) {
  throw_unless(graph != nullptr);
  return *reinterpret_cast<Graph*>(graph);
}

Node& to_node(CUgraphNode handle, CUgraphNodeType type) {
  auto* node = reinterpret_cast<Node*>(handle);
  throw_unless(node != nullptr && node->type == type);
  return *node;
}

CUgraphNode add_node(CUgraph graph, Node node) {
  node.owner = &to_graph(graph);
  to_graph(graph).nodes.push_back(new Node(std::move(node)));
  return reinterpret_cast<CUgraphNode>(to_graph(graph).nodes.back());
}

// A conditional body, and a graph for launch from the device, are restricted.
void flatten_graph(const Graph& graph, CUgraphExec_st& executable, bool is_restricted) {
  for (Node* node : graph.nodes) {
    throw_unless(!is_restricted || node->type != CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
    executable.source_nodes.push_back(node);
    executable.steps.push_back(node->work);
    if (node->child != nullptr)
      flatten_graph(*node->child, executable, is_restricted || node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL);
  }
}

}  // namespace

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return run_entry_point([&] { *graph = reinterpret_cast<CUgraph>(new Graph); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return run_entry_point([&] { to_graph(graph).nodes.clear(); });
}
CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return run_entry_point([&] { *executable = {}; });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/, size_t /*count*/,
                              const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return run_entry_point([&] { *node = add_node(graph, make_kernel_node(*parameters)); });
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/, size_t /*count*/,
                                  CUgraph child) {
  return run_entry_point(
      [&] { *node = add_node(graph, {.type = CU_GRAPH_NODE_TYPE_GRAPH, .child = new Graph(to_graph(child))}); });
}

// Adds only conditional nodes. The body is a copy of the graph whose handle is the condition's, and runs once.
CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/,
                        const CUgraphEdgeData* /*edges*/, size_t /*count*/, CUgraphNodeParams* parameters) {
  return run_entry_point([&] {
    throw_unless(parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL && parameters->conditional.size == 1);
    auto* body = new Graph(to_graph(reinterpret_cast<CUgraph>(parameters->conditional.handle)));
    *node = add_node(graph, {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL, .child = body});
    parameters->conditional.phGraph_out = reinterpret_cast<CUgraph*>(&reinterpret_cast<Node*>(*node)->child);
  });
}

CUresult cuGraphAddBatchMemOpNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* /*after*/, size_t /*count*/,
                                  const CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  return run_in_context([&](Context& context) {
    *node = add_node(graph, make_batch_node(context, {batch->paramArray, batch->paramArray + batch->count}));
  });
}

CUresult cuGraphBatchMemOpNodeGetParams(CUgraphNode node, CUDA_BATCH_MEM_OP_NODE_PARAMS* batch) {
  return run_entry_point([&] {
    auto& operations = to_node(node, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP).operations;
    *batch = {.count = static_cast<unsigned>(operations.size()), .paramArray = operations.data()};
  });
}

// Moves each source node that follows its target to just before the target.
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode* sources, const CUgraphNode* targets,
                                const CUgraphEdgeData* /*edges*/, size_t count) {
  return run_entry_point([&] {
    std::vector<Node*>& nodes = to_graph(graph).nodes;
    for (size_t index = 0; index < count; ++index) {
      const auto source = std::ranges::find(nodes, reinterpret_cast<Node*>(sources[index]));
      const auto target = std::ranges::find(nodes, reinterpret_cast<Node*>(targets[index]));
      throw_unless(source != nodes.end() && target != nodes.end());
      if (source > target) std::rotate(target, source, source + 1);
    }
  });
}

CUresult cuGraphDestroyNode(CUgraphNode handle) {
  return run_entry_point([&] {
    Node& node = *reinterpret_cast<Node*>(handle);
    throw_unless(node.owner != nullptr);
    std::erase(node.owner->nodes, &node);
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return run_entry_point([&] {
    const std::vector<Node*>& graph_nodes = to_graph(graph).nodes;
    *count = nodes != nullptr ? std::min(*count, graph_nodes.size()) : graph_nodes.size();
    for (size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = reinterpret_cast<CUgraphNode>(graph_nodes[i]);
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return run_entry_point([&] { *type = reinterpret_cast<Node*>(node)->type; });
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode handle, CUDA_KERNEL_NODE_PARAMS* parameters) {
  return run_entry_point([&] {
    Node& node = to_node(handle, CU_GRAPH_NODE_TYPE_KERNEL);
    Launch& launch = node.launch;
    node.argument_pointers.clear();
    for (const auto& parameter : launch.kernel->parameters)
      node.argument_pointers.push_back(&launch.arguments[parameter.offset]);
    *parameters = {node.function,   launch.grid[0],      launch.grid[1],
                   launch.grid[2],  launch.block[0],     launch.block[1],
                   launch.block[2], launch.shared_bytes, node.argument_pointers.data()};
  });
}

CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return run_entry_point([&] { to_node(node, CU_GRAPH_NODE_TYPE_KERNEL) = make_kernel_node(*parameters); });
}

// The flag is only stored: no kernel here can update a node.
CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID id, const CUkernelNodeAttrValue* value) {
  return run_entry_point([&] {
    throw_unless(id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE);
    to_node(node, CU_GRAPH_NODE_TYPE_KERNEL).is_device_updatable =
        value->deviceUpdatableKernelNode.deviceUpdatable != 0;
  });
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID id, CUkernelNodeAttrValue* value) {
  return run_entry_point([&] {
    throw_unless(id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE);
    value->deviceUpdatableKernelNode.deviceUpdatable =
        to_node(node, CU_GRAPH_NODE_TYPE_KERNEL).is_device_updatable ? 1 : 0;
  });
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* parameters) {
  return run_entry_point([&] { *parameters = to_node(node, CU_GRAPH_NODE_TYPE_MEMCPY).memcpy_parameters; });
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* parameters) {
  return run_entry_point([&] { *parameters = to_node(node, CU_GRAPH_NODE_TYPE_MEMSET).memset_parameters; });
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* graph) {
  return run_entry_point([&] { *graph = reinterpret_cast<CUgraph>(to_node(node, CU_GRAPH_NODE_TYPE_GRAPH).child); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return run_in_context([&](Context&) {
    CUgraphExec_st created{.is_for_device = (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0};
    flatten_graph(to_graph(graph), created, created.is_for_device);
    *executable = new CUgraphExec_st(std::move(created));
  });
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return cuGraphInstantiateWithFlags(executable, graph, parameters->flags);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* parameters) {
  return run_entry_point([&] {
    const auto found = std::ranges::find(executable->source_nodes, &to_node(node, CU_GRAPH_NODE_TYPE_KERNEL));
    throw_unless(found != executable->source_nodes.end());
    executable->steps[found - executable->source_nodes.begin()] = make_kernel_node(*parameters).work;
  });
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* parameters,
                                        CUcontext /*context*/) {
  return run_entry_point([&] {
    const auto found = std::ranges::find(executable->source_nodes, &to_node(node, CU_GRAPH_NODE_TYPE_MEMCPY));
    throw_unless(found != executable->source_nodes.end());
    executable->steps[found - executable->source_nodes.begin()].run = [copy = *parameters] {
      std::memmove(reinterpret_cast<void*>(copy.dstDevice), reinterpret_cast<void*>(copy.srcDevice), copy.WidthInBytes);
    };
  });
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  return run_entry_point([&] {
    CUgraphExec_st updated;
    flatten_graph(to_graph(graph), updated, executable->is_for_device);
    const bool has_same_topology =
        std::ranges::equal(updated.source_nodes, executable->source_nodes, {}, &Node::type, &Node::type);
    *info = {has_same_topology ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
    throw_unless(has_same_topology, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    executable->steps = updated.steps;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return run_entry_point([&] {
    Stream& stream = find_stream(handle);
    if (stream.capture) invalidate_capture(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    for (const Work& step : executable->steps) enqueue_work(stream, step);
  });
}
