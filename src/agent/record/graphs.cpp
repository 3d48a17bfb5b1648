#include "agent/record/graphs.h"

#include <unordered_map>

#include "agent/record/caller_cache.h"
#include "agent/record/events.h"
#include "agent/record/graph_nodes.h"
#include "agent/record/graph_pointers.h"
#include "agent/record/graph_tensors.h"
#include "agent/runtime/arguments.h"

namespace cuwarden::agent {
namespace {

constexpr size_t kMaxOrigins = 200'000;

// `kernel` detects a handle that has been reused for another node.
struct Origin {
  const Kernel* kernel;
  Id stack;
};

struct Graph {
  Id id = 0;
  uint64_t replay_count = 0;
  std::unordered_map<CUgraphNode, size_t> index_by_node;  // by the handles of the graph that was instantiated
  GraphPointers pointers;
  bool is_updated_by_framework = false;
};

struct GraphRegistry {
  std::mutex mutex;
  std::unordered_map<CUgraphNode, Origin> origins;
  std::unordered_map<CUgraphExec, Graph> graphs;
  Id last_graph_id = 0;
};

auto& graph_registry = make_immortal<GraphRegistry>();

Graph& get_or_create_graph(CUgraphExec executable) {
  Graph& graph = graph_registry.graphs[executable];
  if (graph.id == 0) graph.id = ++graph_registry.last_graph_id;
  return graph;
}

// XLA allocates a graph's buffers anew for each replay, and updates the graph only if their addresses differ.
bool is_xla_call(Call& call) {
  static auto& callers = make_immortal<CallerCache<bool>>();
  return callers.get_or_compute(call, [](const std::vector<std::string>& libraries) {
    return std::ranges::any_of(libraries, [](const std::string& path) { return path.contains("/xla_cuda_plugin.so"); });
  });
}

trace::Operation make_node_operation(Call& call, const Graph& graph, size_t index, trace::OperationKind kind) {
  return {.time = call.time,
          .kind = kind,
          .context = call.get_context() != nullptr ? call.get_context()->id : 0,
          .graph = graph.id,
          .number = index + 1};
}

void record_node(Call& call, Graph& graph, size_t index, CUgraphNode handle, const CUDA_KERNEL_NODE_PARAMS& launch) {
  const Kernel& kernel = find_kernel(call.thread.kernels, get_node_function(launch));
  Arguments::Buffer buffer;
  const Bytes arguments =
      is_device_updatable(handle) ? Bytes() : Arguments(kernel, launch.kernelParams, launch.extra).pack_bytes(buffer);
  trace::Operation node = make_node_operation(call, graph, index, trace::OperationKind::launch);
  const auto origin = graph_registry.origins.find(handle);
  if (origin != graph_registry.origins.end() && origin->second.kernel->name == kernel.name)
    node.stack = origin->second.stack;
  node.kernel = kernel.id;
  node.shared_bytes = launch.sharedMemBytes;
  node.grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  node.block = {launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  get_process().trace.add_graph_node(node, arguments);
  graph.pointers.set_kernel_node(index, node, kernel, arguments);
}

void record_node(Call& call, Graph& graph, size_t index, CUgraphNode, const CUDA_MEMCPY3D& copy) {
  const auto get_address = [](CUmemorytype type, const void* host, CUdeviceptr device) -> uint64_t {
    return type == CU_MEMORYTYPE_ARRAY ? 0 : type == CU_MEMORYTYPE_HOST ? to_address(host) : device;
  };
  trace::Operation node = make_node_operation(call, graph, index, trace::OperationKind::copy);
  node.destination = get_address(copy.dstMemoryType, copy.dstHost, copy.dstDevice);
  node.source = get_address(copy.srcMemoryType, copy.srcHost, copy.srcDevice);
  node.bytes = copy.WidthInBytes * copy.Height * copy.Depth;
  graph.pointers.set_copy_or_memset_node(index, node);
}

void record_node(Call& call, Graph& graph, size_t index, CUgraphNode,
                 const CUDA_MEMSET_NODE_PARAMS& memset_parameters) {
  trace::Operation node = make_node_operation(call, graph, index, trace::OperationKind::set);
  node.destination = memset_parameters.dst;
  node.bytes = memset_parameters.width * memset_parameters.elementSize * memset_parameters.height;
  graph.pointers.set_copy_or_memset_node(index, node);
}

// Returns the kernel, copy and memset nodes, which are the ones that it records.
std::vector<GraphNode> record_nodes(Call& call, Graph& graph, CUgraph source) {
  std::vector<GraphNode> nodes = list_graph_nodes(source);
  for (const GraphNode& node : nodes) {
    CUevent event = nullptr;
    if (node.type == CU_GRAPH_NODE_TYPE_EVENT_RECORD &&
        DRIVER(cuGraphEventRecordNodeGetEvent)(node.handle, &event) == CUDA_SUCCESS) {
      mark_event_in_graph(event);
    }
  }
  std::erase_if(nodes, [](const GraphNode& node) {
    return node.type != CU_GRAPH_NODE_TYPE_KERNEL && node.type != CU_GRAPH_NODE_TYPE_MEMCPY &&
           node.type != CU_GRAPH_NODE_TYPE_MEMSET;
  });
  graph.pointers = {};
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (nodes[index].is_in_conditional_body) graph.pointers.ignore_node(index);
    const auto record_parameters = [&]<class Parameters>(CUresult (*get_parameters)(CUgraphNode, Parameters*)) {
      Parameters parameters{};
      CUgraphNode handle = nodes[index].handle;
      if (get_parameters(handle, &parameters) == CUDA_SUCCESS) record_node(call, graph, index, handle, parameters);
    };
    if (nodes[index].type == CU_GRAPH_NODE_TYPE_KERNEL) record_parameters(DRIVER(cuGraphKernelNodeGetParams));
    if (nodes[index].type == CU_GRAPH_NODE_TYPE_MEMCPY) record_parameters(DRIVER(cuGraphMemcpyNodeGetParams));
    if (nodes[index].type == CU_GRAPH_NODE_TYPE_MEMSET) record_parameters(DRIVER(cuGraphMemsetNodeGetParams));
  }
  return nodes;
}

}  // namespace

void record_node_origin(CUgraphNode node, const Kernel& kernel, Id stack) {
  const std::lock_guard lock(graph_registry.mutex);
  if (graph_registry.origins.size() >= kMaxOrigins) graph_registry.origins.clear();
  graph_registry.origins[node] = {&kernel, stack};
}

CUgraphNode find_last_captured_node(CUstream stream) {
  using GetCaptureInfo =
      CUresult(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**, size_t*);
  CUstreamCaptureStatus status{};
  const CUgraphNode* last = nullptr;
  size_t count = 0;
  const CUresult result =
      DRIVER_AS(cuStreamGetCaptureInfo_v2, GetCaptureInfo)(stream, &status, nullptr, nullptr, &last, &count);
  return result == CUDA_SUCCESS && count == 1 ? *last : nullptr;
}

void record_captured_launch(CUstream stream, const Kernel& kernel, Id stack) {
  if (CUgraphNode node = find_last_captured_node(stream)) record_node_origin(node, kernel, stack);
}

void record_instantiation(Call& call, CUgraphExec executable, CUgraph source) {
  attach_tensor_tracker();
  const std::lock_guard lock(graph_registry.mutex);
  graph_registry.graphs.erase(executable);
  Graph& graph = get_or_create_graph(executable);
  graph.is_updated_by_framework = is_xla_call(call);
  for (size_t index = 0; const GraphNode& node : record_nodes(call, graph, source))
    graph.index_by_node[node.handle] = index++;
}

void record_update(Call& call, CUgraphExec executable, CUgraph source) {
  const std::lock_guard lock(graph_registry.mutex);
  record_nodes(call, get_or_create_graph(executable), source);
}

void record_node_update(Call& call, CUgraphExec executable, CUgraphNode node, const NodeParameters& parameters) {
  const std::lock_guard lock(graph_registry.mutex);
  Graph& graph = get_or_create_graph(executable);
  if (const auto index = graph.index_by_node.find(node); index != graph.index_by_node.end()) {
    std::visit([&](const auto& typed) { record_node(call, graph, index->second, node, typed); }, parameters);
  } else {
    graph_registry.graphs.erase(executable);
  }
}

void invalidate_graph(CUgraphExec executable) {
  const std::lock_guard lock(graph_registry.mutex);
  graph_registry.graphs.erase(executable);
}

void record_replay(CUgraphExec executable, trace::Operation& replay) {
  const std::lock_guard lock(graph_registry.mutex);
  Graph& graph = get_or_create_graph(executable);
  replay.graph = graph.id;
  replay.number = ++graph.replay_count;
  if (!graph.is_updated_by_framework) graph.pointers.report_stale_pointers(replay);
}

void mark_freed_in_graphs(const trace::Allocation& freed) {
  const std::lock_guard lock(graph_registry.mutex);
  for (auto& [executable, graph] : graph_registry.graphs) graph.pointers.mark_freed(freed);
}

}  // namespace cuwarden::agent
