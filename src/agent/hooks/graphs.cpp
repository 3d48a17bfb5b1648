// Capturing, building, updating and replaying graphs.
#include "agent/record/graphs.h"

#include "agent/hooks/hook.h"
#include "agent/hooks/operations.h"
#include "agent/record/events.h"
#include "agent/record/graph_nodes.h"
#include "agent/wait/fence_kernel.h"
#include "agent/wait/graph_fences.h"

namespace cuwarden::agent {
namespace {

using trace::OperationKind;

// Not queued on any stream, so it is never in flight.
void record_capture(Call& call, OperationKind kind) {
  trace::Operation operation{.time = call.time, .kind = kind, .stack = call.get_stack_id(), .thread = call.thread.tid};
  get_process().trace.add_operation(operation);
}

constexpr auto start_stream_capture = [](Call& call, CUstream handle, auto...) {
  begin_capture(call.resolve_default_stream(handle), call.thread.tid);
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) {
    record_capture(call, OperationKind::capture_begin);
  } else {
    end_capture(call.resolve_default_stream(handle), call.thread.tid);
  }
  return result;
};

constexpr auto finish_stream_capture = [](Call& call, CUstream handle, auto...) {
  const bool was_capturing = is_capturing(call.resolve_default_stream(handle));
  const CUresult result = call.forward_to_driver();
  if (was_capturing && !is_capturing(call.resolve_default_stream(handle))) {
    end_capture(call.resolve_default_stream(handle), call.thread.tid);
    record_capture(call, OperationKind::capture_end);
  }
  return result;
};

// cuStreamIsCapturing is not documented to report this kind of capture.
CUresult end_cig_capture(Call& call, CUstream handle) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) end_capture(call.resolve_default_stream(handle), call.thread.tid);
  return result;
}

void record_origin(Call& call, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& launch) {
  record_node_origin(node, find_kernel(call.thread.kernels, get_node_function(launch)), call.get_stack_id());
}

CUresult add_kernel_node(Call& call, CUgraphNode* node, CUgraph, const CUgraphNode*, size_t,
                         const CUDA_KERNEL_NODE_PARAMS* launch) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) record_origin(call, *node, *launch);
  return result;
}

CUresult add_node(Call& call, CUgraphNode* handle, CUgraph, const CUgraphNode*, const CUgraphEdgeData*, size_t,
                  CUgraphNodeParams* node) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS && node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
    record_conditional_bodies(*handle, {node->conditional.phGraph_out, node->conditional.size});
  return result;
}

CUresult add_node_v1(Call& call, CUgraphNode* handle, CUgraph graph, const CUgraphNode* dependencies, size_t count,
                     CUgraphNodeParams* node) {
  return add_node(call, handle, graph, dependencies, nullptr, count, node);
}

CUresult load_through_tools(Call& call, const GraphLoad& load, const auto& submit) {
  return ToolSet::get_subscribers(ToolDomain::graphs)
      .call_chain([&](Tool& tool, const Submit& next) { return tool.load_graph(call, load, next); }, submit);
}

void notify_node_update(Call& call, CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  ToolSet::get_subscribers(ToolDomain::graphs).notify_tools(&Tool::after_node_update, call, executable, node, launch);
}

uint64_t get_instantiation_flags(unsigned long long flags) { return flags; }
uint64_t get_instantiation_flags(const CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  return parameters != nullptr ? parameters->flags : 0;
}
uint64_t get_instantiation_flags(CUgraphNode* /*error_node*/, char* /*log*/, size_t /*log_size*/) { return 0; }

constexpr auto instantiate_graph = [](Call& call, CUgraphExec* executable, CUgraph graph, auto... options) {
  if (executable == nullptr) return call.forward_to_driver();
  const bool is_for_device = (get_instantiation_flags(options...) & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0;
  const CUresult result = load_through_tools(call, {*executable, graph, false}, [&] {
    return instantiate_with_fences(call, executable, graph, is_for_device);
  });
  if (result == CUDA_SUCCESS) record_instantiation(call, *executable, graph);
  return result;
};

constexpr auto update_executable = [](Call& call, CUgraphExec executable, CUgraph graph, auto...) {
  const CUresult result =
      load_through_tools(call, {executable, graph, true}, [&] { return update_with_fences(call, executable, graph); });
  if (result == CUDA_SUCCESS) record_update(call, executable, graph);
  return result;
};

constexpr auto update_node = [](Call& call, CUgraphExec executable, CUgraphNode node, const auto* parameters, auto...) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) record_node_update(call, executable, node, *parameters);
  return result;
};

CUresult update_kernel_node(Call& call, CUgraphExec executable, CUgraphNode node,
                            const CUDA_KERNEL_NODE_PARAMS* launch) {
  const CUresult result = update_node(call, executable, node, launch);
  if (result == CUDA_SUCCESS) notify_node_update(call, executable, node, launch);
  return result;
}

CUresult update_event_node(Call& call, CUgraphExec, CUgraphNode, CUevent event) {
  mark_event_in_graph(event);
  return call.forward_to_driver();
}

constexpr auto invalidate_executable = [](Call& call, CUgraphExec executable, auto...) {
  invalidate_graph(executable);
  return call.forward_to_driver();
};

constexpr auto update_untracked_node = [](Call& call, CUgraphExec executable, CUgraphNode node, auto...) {
  const CUresult result = invalidate_executable(call, executable);
  if (result == CUDA_SUCCESS) notify_node_update(call, executable, node, nullptr);
  return result;
};

CUresult destroy_executable(Call& call, CUgraphExec executable) {
  ToolSet::get_subscribers(ToolDomain::graphs).notify_tools(&Tool::before_graph_destroy, executable);
  unregister_graph_fences(executable);
  return invalidate_executable(call, executable);
}

CUresult update_child(Call& call, CUgraphExec executable, CUgraphNode node, CUgraph child) {
  invalidate_graph(executable);
  const CUresult result = update_child_with_fences(call, executable, child);
  if (result == CUDA_SUCCESS) notify_node_update(call, executable, node, nullptr);
  return result;
}

CUresult update_any_node(Call& call, CUgraphExec executable, CUgraphNode handle, const CUgraphNodeParams* node) {
  if (node != nullptr && node->type == CU_GRAPH_NODE_TYPE_GRAPH)
    return update_child(call, executable, handle, node->graph.graph);
  if (node != nullptr && node->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) mark_event_in_graph(node->eventRecord.event);
  return update_untracked_node(call, executable, handle);
}

[[gnu::noinline]] CUresult submit_through_tools(ToolSet tools, Call& call, Stream* stream, CUgraphExec executable,
                                                const trace::Operation& operation) {
  return tools.call_chain(
      [&](Tool& tool, const Submit& next) { return tool.launch_graph(call, stream, executable, operation, next); },
      [&] { return call.forward_to_driver(); });
}

CUresult launch_graph(Call& call, CUgraphExec executable, CUstream handle) {
  Stream* stream = call.select_stream(handle);
  trace::Operation operation{.time = call.time, .kind = OperationKind::graph_launch, .stack = call.get_stack_id()};
  record_replay(executable, operation);
  const ToolSet tools = ToolSet::get_subscribers(ToolDomain::operations);
  const auto submit = [&] {
    const CUresult result =
        tools.empty() ? call.forward_to_driver() : submit_through_tools(tools, call, stream, executable, operation);
    if (result == CUDA_SUCCESS && stream != nullptr && stream->context->fence_kernel != nullptr) [[unlikely]] {
      queue_fence_kernel(*stream->context, stream->handle);
    }
    return result;
  };
  return queue_operation(call, stream, operation, {}, submit, tools);
}

using BeginRecapture = CUresult(CUstream, CUstreamCaptureMode, CUgraph, void*, void*);
using BeginCigCapture = CUresult(CUstream, void*);
using EndCigCapture = CUresult(CUstream);
using AddNodeV1 = CUresult(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUgraphNodeParams*);
using BeginCaptureV1 = CUresult(CUstream);
using InstantiateV1 = CUresult(CUgraphExec*, CUgraph, CUgraphNode*, char*, size_t);
using UpdateV1 = CUresult(CUgraphExec, CUgraph, CUgraphNode*, CUgraphExecUpdateResult*);

}  // namespace

HOOK_ASYNC(cuStreamBeginCapture, 2, start_stream_capture)
HOOK_ASYNC(cuStreamBeginCaptureToGraph, 6, start_stream_capture)
HOOK_ASYNC(cuStreamEndCapture, 2, finish_stream_capture)
HOOK(cuGraphAddKernelNode, 5, add_kernel_node)
HOOK(cuGraphAddNode, 6, add_node)
HOOK(cuGraphInstantiateWithFlags, 3, instantiate_graph)
HOOK_ASYNC(cuGraphInstantiateWithParams, 3, instantiate_graph)
HOOK(cuGraphExecUpdate, 3, update_executable)
HOOK(cuGraphExecKernelNodeSetParams, 3, update_kernel_node)
HOOK(cuGraphExecMemcpyNodeSetParams, 4, update_node)
HOOK(cuGraphExecMemsetNodeSetParams, 4, update_node)
HOOK(cuGraphExecEventRecordNodeSetEvent, 3, update_event_node)
HOOK(cuGraphExecNodeSetParams, 3, update_any_node)
HOOK(cuGraphExecChildGraphNodeSetParams, 3, update_child)
HOOK(cuGraphNodeSetEnabled, 3, invalidate_executable)
HOOK(cuGraphExecDestroy, 1, destroy_executable)
HOOK_ASYNC(cuGraphLaunch, 2, launch_graph)

// Newer than CUDA 13.0.
HOOK_AS(cuGraphAddNode_v3, decltype(::cuGraphAddNode), 6, add_node)
HOOK_STREAMED_AS(cuStreamBeginRecaptureToGraph, _ptsz, BeginRecapture, 5, start_stream_capture)
HOOK_STREAMED_AS(cuStreamBeginCaptureToCig, _ptsz, BeginCigCapture, 2, start_stream_capture)
HOOK_STREAMED_AS(cuStreamEndCaptureToCig, _ptsz, EndCigCapture, 1, end_cig_capture)

// Earlier versions, which cudart 10 to 12 use.
HOOK_AS(cuGraphAddNode, AddNodeV1, 5, add_node_v1)
HOOK_AS(cuStreamBeginCapture, BeginCaptureV1, 1, start_stream_capture)
HOOK_AS(cuStreamBeginCapture_ptsz, BeginCaptureV1, 1, start_stream_capture)
HOOK_AS(cuGraphInstantiate, InstantiateV1, 5, instantiate_graph)
HOOK_AS(cuGraphInstantiate_v2, InstantiateV1, 5, instantiate_graph)
HOOK_AS(cuGraphExecUpdate, UpdateV1, 4, update_executable)
HOOK_AS(cuGraphExecKernelNodeSetParams, decltype(::cuGraphExecKernelNodeSetParams), 3, update_untracked_node)

}  // namespace cuwarden::agent
