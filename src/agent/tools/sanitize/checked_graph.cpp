#include "agent/tools/sanitize/checked_graph.h"

#include "agent/record/graph_nodes.h"
#include "agent/record/graphs.h"
#include "agent/tools/sanitize/findings.h"
#include "agent/tools/sanitize/sampler.h"
#include "agent/tools/sanitize/state.h"

namespace cuwarden::agent::sanitize {
namespace {

using trace::UncheckedReason;
using NodeResult = std::expected<std::shared_ptr<CheckedNode>, UncheckedReason>;

constexpr size_t kMaxCapturedLaunchCount = 200'000;

struct CapturedLaunch {
  const Kernel* kernel;  // detects a handle that has been reused for another node
  Context* context;
  Id stack;
  CapturedBounds bounds;
};

struct CheckedGraph {
  std::map<CUgraphNode, NodeResult> nodes;
  std::vector<std::shared_ptr<CheckedNode>> previous_nodes;  // which a running replay may still report
  std::shared_ptr<trace::Operation> replay = std::make_shared<trace::Operation>();
  ProbeMemory* memory = nullptr;
  uint64_t descriptor = 0;
  uint64_t published_descriptor = 0;
  bool has_copy_nodes = false;

  // Derived from `nodes`, so that a replay need not visit them.
  struct Summary {
    trace::SanitizerCounters counters, counters_without_table;
    std::set<std::shared_ptr<KernelVariant>> constant_readers;
    uint64_t lookup_thread_count = 0;  // of the nodes that need a poison table
  };
  std::shared_ptr<const Summary> summary;
};

struct GraphTable {
  std::unordered_map<CUgraphNode, CapturedLaunch> captured_launches;
  std::unordered_map<CUgraphExec, CheckedGraph> graphs;
  std::deque<CheckedGraph> retired_graphs;
};

auto& graph_table = make_immortal<GraphTable>();

std::shared_ptr<const CheckedGraph::Summary> summarize_nodes(const CheckedGraph& graph) {
  auto summary = std::make_shared<CheckedGraph::Summary>();
  for (const auto& [handle, node] : graph.nodes) {
    if (!node) {
      ++summary->counters.unchecked_launches[std::to_underlying(node.error())];
      ++summary->counters_without_table.unchecked_launches[std::to_underlying(node.error())];
      continue;
    }
    (*node)->count_launch(summary->counters, true);
    (*node)->count_launch(summary->counters_without_table, false);
    if ((*node)->needs_poison_table()) summary->lookup_thread_count += (*node)->count_threads();
    if (!(*node)->variant->constant_copies.empty()) summary->constant_readers.insert((*node)->variant);
  }
  return summary;
}

// A node's parameters, in memory that outlives a change to the node.
class SavedLaunch {
 public:
  SavedLaunch(const CUDA_KERNEL_NODE_PARAMS& launch, const code::CheckedKernel& kernel)
      : launch_(launch), arguments_(kernel, launch.kernelParams, launch.extra) {
    if (launch.kernelParams == nullptr)
      packed_size_ = Arguments::find_packed_arguments(launch.extra, kernel.parameters.back().offset).size();
  }

  VariantArguments& get_arguments() { return arguments_; }

  CUDA_KERNEL_NODE_PARAMS get_original() {
    CUDA_KERNEL_NODE_PARAMS launch = launch_;
    extra_ = {CU_LAUNCH_PARAM_BUFFER_POINTER, arguments_.get_pointers()[0], CU_LAUNCH_PARAM_BUFFER_SIZE, &packed_size_,
              CU_LAUNCH_PARAM_END};
    if (launch.kernelParams != nullptr) launch.kernelParams = arguments_.get_pointers();
    if (launch.extra != nullptr) launch.extra = extra_.data();
    return launch;
  }

  CUDA_KERNEL_NODE_PARAMS get_checked_parameters(const KernelVariant& variant) {
    CUDA_KERNEL_NODE_PARAMS launch = launch_;
    launch.func = variant.function, launch.kern = nullptr, launch.ctx = nullptr;
    launch.kernelParams = arguments_.get_pointers(), launch.extra = nullptr;
    return launch;
  }

 private:
  CUDA_KERNEL_NODE_PARAMS launch_;
  VariantArguments arguments_;
  size_t packed_size_ = 0;
  std::array<void*, 5> extra_{};
};

struct PreparedNode {
  std::shared_ptr<CheckedNode> node;
  std::unique_ptr<SavedLaunch> launch;
};

std::optional<CapturedLaunch> find_captured_launch(CUgraphNode handle, const Kernel& kernel) {
  const std::lock_guard lock(get_state().mutex);
  const auto found = graph_table.captured_launches.find(handle);
  return found != graph_table.captured_launches.end() && found->second.kernel->name == kernel.name
             ? std::optional(found->second)
             : std::nullopt;
}

// A variant in another context than the original's would move the node to another GPU.
Context* find_node_context(Call& call, const CUDA_KERNEL_NODE_PARAMS& launch,
                           const std::optional<CapturedLaunch>& captured) {
  if (launch.ctx != nullptr) return find_context(launch.ctx);
  if (captured) return captured->context;
  return list_contexts().size() == 1 ? call.get_context() : nullptr;
}

std::expected<PreparedNode, UncheckedReason> prepare_node(Call& call, CheckedGraph& graph, CUgraphNode handle,
                                                          const CUDA_KERNEL_NODE_PARAMS& launch,
                                                          bool checks_index_overflow = false) {
  const Kernel& kernel = find_kernel(call.thread.kernels, get_node_function(launch));
  const std::optional<CapturedLaunch> captured = find_captured_launch(handle, kernel);
  Context* context = find_node_context(call, launch, captured);
  if (context == nullptr || is_device_updatable(handle)) return std::unexpected(UncheckedReason::graph_update);
  const ScopedContext current(context->handle);
  const VariantRequest request{kernel, get_node_function(launch), *context, checks_index_overflow};
  if (!checks_index_overflow && !should_check_node(request)) return std::unexpected(UncheckedReason::over_budget);
  const VariantResult variant = get_kernel_variant(request);
  if (!variant) return std::unexpected(variant.error());
  // The variant's constants are updated before a replay, and a node could change the original's during it.
  if (!(*variant)->constant_copies.empty() && graph.has_copy_nodes)
    return std::unexpected(UncheckedReason::graph_update);
  if (!(*variant)->update_attributes()) return std::unexpected(UncheckedReason::driver_error);

  PreparedNode prepared{.launch = std::make_unique<SavedLaunch>(launch, (*variant)->code)};
  std::unique_lock lock(get_state().mutex);
  ProbeMemory* memory = get_state().get_probe_memory(*context);
  if (graph.memory == nullptr) graph.descriptor = memory->allocate_descriptor();
  if (graph.memory == nullptr && graph.descriptor != 0) graph.memory = memory;
  if (graph.memory != memory) return std::unexpected(UncheckedReason::no_resources);
  CheckedNode& node = *(prepared.node = register_checked_node());
  node.variant = *variant;
  node.replay = graph.replay;
  node.operation = {.stack = captured ? captured->stack : 0,
                    .kernel = kernel.id,
                    .shared_bytes = launch.sharedMemBytes,
                    .grid = {launch.gridDimX, launch.gridDimY, launch.gridDimZ},
                    .block = {launch.blockDimX, launch.blockDimY, launch.blockDimZ}};
  prepared.launch->get_arguments().resolve_sources(node, captured ? &captured->bounds : nullptr);
  prepared.launch->get_arguments().write_probe_data(node, node.id, graph.descriptor);
  lock.unlock();
  if (checks_index_overflow || !node.needs_overflow_checks()) return prepared;
  return prepare_node(call, graph, handle, launch, true).value_or(std::move(prepared));
}

// The driver does not allow several threads to use one executable at once, so a call can own its entry.
CheckedGraph take_graph(CUgraphExec executable) {
  const std::lock_guard lock(get_state().mutex);
  auto entry = graph_table.graphs.extract(executable);
  return entry ? std::move(entry.mapped()) : CheckedGraph();
}

void store_graph(CUgraphExec executable, CheckedGraph graph) {
  graph.summary = nullptr;
  const std::lock_guard lock(get_state().mutex);
  graph_table.graphs[executable] = std::move(graph);
}

// Call under the state's lock.
void release_graph(CheckedGraph& graph) {
  if (graph.memory == nullptr) return;
  process_records(*graph.memory, true);
  graph.memory->free_descriptor(graph.descriptor);
}

}  // namespace

void record_captured_launch(Call& call, const Launch& launch) {
  CUstream stream = call.resolve_default_stream(launch.config.hStream);
  CUgraphNode node = find_last_captured_node(stream);
  CUcontext context = nullptr;
  if (node == nullptr || DRIVER(cuStreamGetCtx)(stream, &context) != CUDA_SUCCESS) return;
  CapturedLaunch captured{&launch.kernel, find_context(context), call.get_stack_id(launch.kernel.id)};
  const std::lock_guard lock(get_state().mutex);
  get_state().buffers.add_deferred_tensors();
  for (size_t offset = 0; offset + sizeof(uint64_t) <= launch.arguments.size(); offset += sizeof(uint64_t)) {
    const auto pointer = code::read_value<uint64_t>(launch.arguments, offset);
    const auto bounds = get_state().buffers.find_bounds(pointer, true);
    if (bounds && bounds->buffer.is_reused_silently) captured.bounds.emplace_back(pointer, *bounds);
  }
  if (graph_table.captured_launches.size() >= kMaxCapturedLaunchCount) graph_table.captured_launches.clear();
  graph_table.captured_launches[node] = std::move(captured);
}

CUresult load_checked_graph(Call& call, const GraphLoad& load, const Submit& next) {
  const auto& [executable, graph, is_update] = load;
  CheckedGraph checked = is_update ? take_graph(executable) : CheckedGraph();
  const std::vector<GraphNode> nodes = list_graph_nodes(graph);
  checked.has_copy_nodes = std::ranges::contains(nodes, CU_GRAPH_NODE_TYPE_MEMCPY, &GraphNode::type);
  std::map<CUgraphNode, NodeResult> results;
  std::vector<std::pair<CUgraphNode, std::unique_ptr<SavedLaunch>>> replaced;
  for (const GraphNode& node : nodes) {
    CUDA_KERNEL_NODE_PARAMS launch{};
    if (node.type != CU_GRAPH_NODE_TYPE_KERNEL ||
        DRIVER(cuGraphKernelNodeGetParams)(node.handle, &launch) != CUDA_SUCCESS)
      continue;
    auto prepared = prepare_node(call, checked, node.handle, launch);
    if (prepared) {
      launch = prepared->launch->get_checked_parameters(*prepared->node->variant);
      if (DRIVER(cuGraphKernelNodeSetParams)(node.handle, &launch) != CUDA_SUCCESS)
        prepared = std::unexpected(UncheckedReason::driver_error);
    }
    results[node.handle] = prepared.transform([](const PreparedNode& value) { return value.node; });
    if (prepared) replaced.emplace_back(node.handle, std::move(prepared->launch));
  }

  CUresult result = next();
  for (const auto& [handle, saved] : replaced) {
    const CUDA_KERNEL_NODE_PARAMS launch = saved->get_original();
    DRIVER(cuGraphKernelNodeSetParams)(handle, &launch);
  }
  if (result != CUDA_SUCCESS && !replaced.empty()) {
    result = next();
    for (auto& [handle, node] : results) node = std::unexpected(UncheckedReason::driver_error);
  }
  if (result == CUDA_SUCCESS) {
    checked.previous_nodes.clear();
    for (const auto& [handle, node] : std::exchange(checked.nodes, std::move(results))) {
      if (node) checked.previous_nodes.push_back(*node);
    }
  }
  if (result == CUDA_SUCCESS || is_update) {
    store_graph(executable, std::move(checked));
  } else {
    const std::lock_guard lock(get_state().mutex);
    release_graph(checked);
  }
  return result;
}

void update_checked_node(Call& call, CUgraphExec executable, CUgraphNode handle,
                         const CUDA_KERNEL_NODE_PARAMS* launch) {
  CheckedGraph graph = take_graph(executable);
  // An update of a child graph has replaced the variants of all its nodes.
  CUgraphNodeType type{};
  CUgraph child = nullptr;
  if (launch == nullptr && DRIVER(cuGraphNodeGetType)(handle, &type) == CUDA_SUCCESS &&
      type == CU_GRAPH_NODE_TYPE_GRAPH && DRIVER(cuGraphChildGraphNodeGetGraph)(handle, &child) == CUDA_SUCCESS) {
    for (const GraphNode& node : list_graph_nodes(child)) {
      const auto found = graph.nodes.find(node.handle);
      if (found == graph.nodes.end() || !found->second) continue;
      graph.previous_nodes.push_back(*std::exchange(found->second, std::unexpected(UncheckedReason::graph_update)));
    }
  }
  if (launch != nullptr || graph.nodes.contains(handle)) {
    auto prepared =
        launch != nullptr ? prepare_node(call, graph, handle, *launch) : std::unexpected(UncheckedReason::graph_update);
    if (prepared) {
      const CUDA_KERNEL_NODE_PARAMS checked = prepared->launch->get_checked_parameters(*prepared->node->variant);
      if (DRIVER(cuGraphExecKernelNodeSetParams)(executable, handle, &checked) != CUDA_SUCCESS)
        prepared = std::unexpected(UncheckedReason::driver_error);
    }
    const NodeResult previous =
        std::exchange(graph.nodes[handle], prepared.transform([](const PreparedNode& value) { return value.node; }));
    constexpr size_t kMaxPreviousCount = 4096;
    if (graph.previous_nodes.size() >= graph.nodes.size() + kMaxPreviousCount)
      graph.previous_nodes.erase(graph.previous_nodes.begin(), graph.previous_nodes.end() - kMaxPreviousCount / 2);
    if (previous && *previous) graph.previous_nodes.push_back(*previous);
  }
  store_graph(executable, std::move(graph));
}

CUresult launch_checked_graph(Stream* stream, CUgraphExec executable, const trace::Operation& replay,
                              const Submit& next) {
  std::unique_lock lock(get_state().mutex);
  const auto found = graph_table.graphs.find(executable);
  if (found == graph_table.graphs.end()) {
    lock.unlock();
    return next();
  }
  CheckedGraph& graph = found->second;
  if (graph.memory != nullptr && graph.memory->has_record()) process_records(*graph.memory, true);
  if (!graph.summary) graph.summary = summarize_nodes(graph);
  const auto summary = graph.summary;
  *graph.replay = replay;
  get_state().buffers.add_deferred_tensors();
  const bool needs_table = summary->lookup_thread_count != 0;
  const auto table = needs_table ? graph.memory->publish_table(get_state().buffers, stream, replay.sequence,
                                                               summary->lookup_thread_count)
                                 : std::nullopt;
  const bool has_complete_table = table && !get_state().buffers.has_omitted_ranges();
  get_counters() += has_complete_table ? summary->counters : summary->counters_without_table;
  uint64_t descriptor = 0;
  if (needs_table && stream != nullptr) {
    descriptor = table.value_or(graph.memory->get_empty_table()).entries[0].begin;
    if (std::exchange(graph.published_descriptor, descriptor) == descriptor) descriptor = 0;
  }
  const uint64_t descriptor_address = graph.descriptor;
  lock.unlock();
  if (stream == nullptr) return next();

  const ScopedContext current(stream->context->handle);
  if (table) table->queue_copy(stream->handle);
  if (descriptor != 0) DRIVER(cuStreamWriteValue64)(stream->handle, descriptor_address, descriptor, 0);
  for (const auto& variant : summary->constant_readers) variant->update_constants(stream->handle);
  return next();
}

void drop_checked_graph(CUgraphExec executable) {
  CheckedGraph graph = take_graph(executable);
  const std::lock_guard lock(get_state().mutex);
  release_graph(graph);
  // The driver lets a running replay finish.
  constexpr size_t kMaxRetiredCount = 64;
  if (graph_table.retired_graphs.size() == kMaxRetiredCount) graph_table.retired_graphs.pop_front();
  graph_table.retired_graphs.push_back(std::move(graph));
}

void drop_checked_graphs(const Context& context) {
  const std::lock_guard lock(get_state().mutex);
  std::erase_if(graph_table.graphs, [&](const auto& entry) {
    return entry.second.memory != nullptr && &entry.second.memory->get_context() == &context;
  });
  std::erase_if(graph_table.captured_launches, [&](const auto& entry) { return entry.second.context == &context; });
}

}  // namespace cuwarden::agent::sanitize
