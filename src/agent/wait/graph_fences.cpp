#include "agent/wait/graph_fences.h"

#include <unordered_map>

#include "agent/record/events.h"
#include "agent/record/graph_nodes.h"
#include "agent/wait/fence.h"
#include "agent/wait/fence_kernel.h"

namespace cuwarden::agent {
namespace {

// Indices into list_graph_nodes(). An update must have the executable's topology, so it falls back on the executable's
// indices where a destination has ceased to be observable, or has become so.
using FenceIndices = std::vector<size_t>;

struct FenceKinds {
  bool has_kernels = false;
  bool has_memory_operations = true;
};

struct FencePlan {
  FenceIndices indices;
  FenceKinds kinds;
};

struct FenceRegistry {
  std::mutex mutex;
  std::unordered_map<CUgraphExec, FencePlan> plans;  // only of executables that have a fence, or need kernels
};

auto& fence_registry = make_immortal<FenceRegistry>();

FencePlan find_fence_plan(CUgraphExec executable) {
  const std::lock_guard lock(fence_registry.mutex);
  const auto found = fence_registry.plans.find(executable);
  return found != fence_registry.plans.end() ? found->second : FencePlan();
}

std::vector<CUgraphNode> get_dependencies(CUgraphNode node) {
  size_t count = 0;
  DRIVER(cuGraphNodeGetDependencies)(node, nullptr, nullptr, &count);
  std::vector<CUgraphNode> dependencies(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count != 0) DRIVER(cuGraphNodeGetDependencies)(node, dependencies.data(), edges.data(), &count);
  return dependencies;
}

bool is_fence(CUgraphNode node, const Context& context) {
  CUgraphNodeType type{};
  CUDA_BATCH_MEM_OP_NODE_PARAMS batch{};
  FenceOperations fence(context);
  CUDA_KERNEL_NODE_PARAMS launch{};
  if (DRIVER(cuGraphNodeGetType)(node, &type) != CUDA_SUCCESS) return false;
  if (type == CU_GRAPH_NODE_TYPE_KERNEL && context.fence_kernel != nullptr)
    return DRIVER(cuGraphKernelNodeGetParams)(node, &launch) == CUDA_SUCCESS && launch.func == context.fence_kernel;
  return type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP &&
         DRIVER(cuGraphBatchMemOpNodeGetParams)(node, &batch) == CUDA_SUCCESS && batch.count == 2 &&
         batch.paramArray[1].waitValue.address == fence.get_operations().back().waitValue.address;
}

bool has_observable_effect(const GraphNode& node, const Context& context) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_HOST:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL: return true;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP: return !is_fence(node.handle, context);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD: {
      CUevent event = nullptr;
      return DRIVER(cuGraphEventRecordNodeGetEvent)(node.handle, &event) == CUDA_SUCCESS &&
             is_interprocess_event(event);
    }
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      CUDA_MEMSET_NODE_PARAMS memset_parameters{};
      return DRIVER(cuGraphMemsetNodeGetParams)(node.handle, &memset_parameters) == CUDA_SUCCESS &&
             is_memory_observable(memset_parameters.dst, context);
    }
    case CU_GRAPH_NODE_TYPE_MEMCPY: {
      CUDA_MEMCPY3D copy{};
      if (DRIVER(cuGraphMemcpyNodeGetParams)(node.handle, &copy) != CUDA_SUCCESS) return false;
      if (copy.dstMemoryType == CU_MEMORYTYPE_ARRAY) return false;
      return copy.dstMemoryType == CU_MEMORYTYPE_HOST || is_memory_observable(copy.dstDevice, context);
    }
    default: return false;
  }
}

// Owns the fence nodes of one graph.
class GraphFences {
 public:
  GraphFences(Call& call, CUgraph graph) : call_(call) {
    if (are_dumps_enabled() && call.get_context() != nullptr) nodes_ = list_graph_nodes(graph);
  }
  GraphFences(const GraphFences&) = delete;
  ~GraphFences() { remove_fences(); }

  FenceIndices find_observable_nodes() const {
    FenceIndices indices;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (has_observable_effect(nodes_[index], *call_.get_context())) indices.push_back(index);
    }
    return indices;
  }

  bool has_conditional_node() const {
    return std::ranges::contains(nodes_, CU_GRAPH_NODE_TYPE_CONDITIONAL, &GraphNode::type);
  }

  // Tries each list of indices until the driver accepts one, and then none. Returns the list with the call's result.
  std::pair<CUresult, FenceIndices> forward_with_fences(std::initializer_list<FenceIndices> candidates,
                                                        FenceKinds kinds) {
    for (const FenceIndices& indices : candidates) {
      for (const size_t index : indices) {
        if (index < nodes_.size()) add_fence(nodes_[index], kinds);
      }
      if (indices.empty()) continue;
      if (call_.forward_to_driver() == CUDA_SUCCESS) return {CUDA_SUCCESS, indices};
      remove_fences();
    }
    return {call_.forward_to_driver(), {}};
  }

 private:
  // The node keeps its own edges, so that destroying the fence restores the graph.
  void add_fence(const GraphNode& node, FenceKinds kinds) {
    const Context& context = *call_.get_context();
    std::vector<CUgraphNode> dependencies = get_dependencies(node.handle);
    if (std::ranges::any_of(dependencies, [&](CUgraphNode other) { return is_fence(other, context); })) return;
    const size_t previous_count = fences_.size();
    const auto append_node = [&](const auto& add_node, const auto& parameters) {
      CUgraphNode fence = nullptr;
      if (add_node(&fence, node.graph, dependencies.data(), dependencies.size(), &parameters) != CUDA_SUCCESS) return;
      fences_.push_back(fence);
      dependencies = {fence};
    };
    if (kinds.has_kernels && context.fence_kernel != nullptr)
      append_node(DRIVER(cuGraphAddKernelNode), get_fence_launch(context));
    FenceOperations operations(context);
    if (kinds.has_memory_operations && !node.is_in_conditional_body) {
      append_node(
          DRIVER(cuGraphAddBatchMemOpNode),
          CUDA_BATCH_MEM_OP_NODE_PARAMS{context.handle, static_cast<unsigned>(operations.get_operations().size()),
                                        operations.get_operations().data()});
    }
    if (fences_.size() != previous_count)
      DRIVER(cuGraphAddDependencies)(node.graph, &fences_.back(), &node.handle, nullptr, 1);
  }

  void remove_fences() {
    for (CUgraphNode fence : std::exchange(fences_, {})) DRIVER(cuGraphDestroyNode)(fence);
  }

  Call& call_;
  std::vector<GraphNode> nodes_;
  std::vector<CUgraphNode> fences_;
};

}  // namespace

CUresult instantiate_with_fences(Call& call, const CUgraphExec* executable, CUgraph graph, bool is_for_device_launch) {
  GraphFences fences(call, graph);
  Context* context = are_dumps_enabled() ? call.get_context() : nullptr;
  if (context != nullptr && (is_for_device_launch || fences.has_conditional_node())) load_fence_kernel(*context);
  const FenceKinds kinds{context != nullptr && context->fence_kernel != nullptr, !is_for_device_launch};
  auto [result, indices] = fences.forward_with_fences({fences.find_observable_nodes()}, kinds);
  if (result != CUDA_SUCCESS) return result;
  unregister_graph_fences(*executable);
  const std::lock_guard lock(fence_registry.mutex);
  if (!indices.empty() || kinds.has_kernels) fence_registry.plans[*executable] = {std::move(indices), kinds};
  return result;
}

CUresult update_with_fences(Call& call, CUgraphExec executable, CUgraph graph) {
  const FencePlan plan = find_fence_plan(executable);
  if (plan.indices.empty()) return call.forward_to_driver();
  GraphFences fences(call, graph);
  return fences.forward_with_fences({fences.find_observable_nodes(), plan.indices}, plan.kinds).first;
}

CUresult update_child_with_fences(Call& call, CUgraphExec executable, CUgraph child) {
  GraphFences fences(call, child);
  return fences.forward_with_fences({fences.find_observable_nodes()}, find_fence_plan(executable).kinds).first;
}

void unregister_graph_fences(CUgraphExec executable) {
  const std::lock_guard lock(fence_registry.mutex);
  fence_registry.plans.erase(executable);
}

}  // namespace cuwarden::agent
