// Capture, explicit graphs and updates.
#include <unistd.h>

#include <algorithm>

#include "kernels.cuh"

static cudaGraph_t capture_mix(cudaStream_t stream, unsigned* values, unsigned salt) {
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch_mix(stream, values, salt);
  return end_capture(stream);
}

// The capture is slow, so that anything periodic happens inside it.
// expect nothing
CASE(graph_capture) {
  unsigned* values = allocate_zeros();
  unsigned* others = allocate_zeros();
  cudaStream_t stream = create_stream();
  cudaStream_t side = create_stream();
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  launch_mix(stream, values, 1);
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaEventRecord(event, stream));
  CHECK(cudaStreamWaitEvent(side, event));
  for (unsigned i = 0; i < 4; ++i) {
    launch_mix(stream, values, i);
    launch_mix(side, others, i);
    usleep(30'000);
  }
  CHECK(cudaEventRecord(event, side));
  CHECK(cudaStreamWaitEvent(stream, event));
  unsigned* scratch = nullptr;
  CHECK(cudaMallocAsync(&scratch, kCount * 4, stream));
  CHECK(cudaMemcpyAsync(scratch, others, kCount * 4, cudaMemcpyDefault, stream));
  launch_mix(stream, scratch, 9);
  CHECK(cudaMemcpyAsync(others, scratch, kCount * 4, cudaMemcpyDefault, stream));
  CHECK(cudaFreeAsync(scratch, stream));
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  for (int i = 0; i < 50; ++i) CHECK(cudaGraphLaunch(graph, stream));
  print_buffer_digest(values);
  print_buffer_digest(others);
}

// Each update replaces a pointer that was freed, so nothing is stale at a replay.
// expect nothing
CASE(graph_updates) {
  cudaStream_t stream = create_stream();
  unsigned* values = allocate_zeros();
  cudaGraph_t graph = capture_mix(stream, values, 1);
  cudaGraphExec_t executable = instantiate_graph(graph);
  const auto replay_and_reallocate = [&] {
    CHECK(cudaGraphLaunch(executable, stream));
    print_buffer_digest(values);
    unsigned* next = allocate_zeros();
    CHECK(cudaFree(values));
    values = next;
  };
  replay_and_reallocate();

  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaGraphExecUpdate(executable, capture_mix(stream, values, 2), &result));
  replay_and_reallocate();

  cudaGraphNode_t node;
  size_t count = 1;
  CHECK(cudaGraphGetNodes(graph, &node, &count));
  unsigned salt = 3;
  void* arguments[] = {&values, &salt};
  const cudaKernelNodeParams parameters{reinterpret_cast<void*>(mix_values), kCount / 256, 256, 0, arguments};
  CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
  replay_and_reallocate();

  cudaGraph_t parent;
  CHECK(cudaGraphCreate(&parent, 0));
  CHECK(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, capture_mix(stream, values, 4)));
  cudaGraphNode_t last;
  CHECK(cudaGraphAddKernelNode(&last, parent, &node, 1, &parameters));
  executable = instantiate_graph(parent);
  replay_and_reallocate();
}

// Each node is given a new buffer before the replay that follows the free of its old one.
// expect nothing
CASE(graph_copy_and_memset_updates) {
  constexpr size_t kBytes = kCount * sizeof(unsigned);
  cudaStream_t stream = create_stream();
  unsigned *values = allocate_zeros(), *scratch = allocate_zeros(), *staging = nullptr;
  CHECK(cudaMallocHost(&staging, kBytes));
  std::fill_n(staging, kCount, 1);
  cudaGraph_t graph;
  cudaGraphNode_t copy_node, memset_node;
  cudaMemsetParams memset_parameters{scratch, 0, 7, sizeof(unsigned), kCount, 1};
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddMemcpyNode1D(&copy_node, graph, nullptr, 0, values, staging, kBytes, cudaMemcpyDefault));
  CHECK(cudaGraphAddMemsetNode(&memset_node, graph, nullptr, 0, &memset_parameters));
  cudaGraphExec_t executable = instantiate_graph(graph);
  CHECK(cudaGraphLaunch(executable, stream));
  print_buffer_digest(values);

  unsigned* new_staging = nullptr;
  CHECK(cudaMallocHost(&new_staging, kBytes));
  std::fill_n(new_staging, kCount, 2);
  memset_parameters.dst = allocate_zeros();
  CHECK(cudaFreeHost(staging));
  CHECK(cudaFree(scratch));
  CHECK(cudaGraphExecMemcpyNodeSetParams1D(executable, copy_node, values, new_staging, kBytes, cudaMemcpyDefault));
  CHECK(cudaGraphExecMemsetNodeSetParams(executable, memset_node, &memset_parameters));
  CHECK(cudaGraphLaunch(executable, stream));
  print_buffer_digest(values);
  print_buffer_digest(memset_parameters.dst);
}

static __global__ void redirect_node(cudaGraphDeviceNode_t node, unsigned* values) {
  cudaGraphKernelNodeSetParam(node, 0, values);
}

// A kernel replaces the node's pointer, which the host never sees.
// expect nothing
CASE(graph_node_updated_on_device) {
  cudaStream_t stream = create_stream();
  unsigned *old_values = allocate_zeros(), *new_values = allocate_zeros();
  cudaLaunchAttribute attribute{cudaLaunchAttributeDeviceUpdatableKernelNode};
  attribute.val.deviceUpdatableKernelNode.deviceUpdatable = 1;
  const cudaLaunchConfig_t config{kCount / 256, 256, 0, stream, &attribute, 1};
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaLaunchKernelEx(&config, mix_values, old_values, 1U));
  cudaGraphExec_t executable = instantiate_graph(end_capture(stream));
  CHECK(cudaGraphUpload(executable, stream));
  redirect_node<<<1, 1, 0, stream>>>(attribute.val.deviceUpdatableKernelNode.devNode, new_values);
  wait_for_device();
  CHECK(cudaFree(old_values));
  CHECK(cudaGraphLaunch(executable, stream));
  print_buffer_digest(new_values);
}

// The program's graph keeps its own kernel and arguments, and can be instantiated again.
// expect nothing
CASE(graph_node_read_after_instantiation) {
  cudaStream_t stream = create_stream();
  unsigned* values = allocate_zeros();
  cudaGraph_t graph = capture_mix(stream, values, 5);
  cudaGraphExec_t executable = instantiate_graph(graph);
  CHECK(cudaGraphLaunch(executable, stream));
  cudaGraphNode_t node;
  size_t count = 1;
  cudaKernelNodeParams parameters;
  CHECK(cudaGraphGetNodes(graph, &node, &count));
  CHECK(cudaGraphKernelNodeGetParams(node, &parameters));
  std::printf("same kernel %d, same buffer %d, salt %u\n", parameters.func == reinterpret_cast<void*>(mix_values),
              *static_cast<unsigned**>(parameters.kernelParams[0]) == values,
              *static_cast<unsigned*>(parameters.kernelParams[1]));
  CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &parameters));
  CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaGraphLaunch(instantiate_graph(graph), stream));
  print_buffer_digest(values);
}

static __global__ void count_down(cudaGraphConditionalHandle condition, unsigned* remaining) {
  cudaGraphSetConditional(condition, --*remaining != 0);
}

// Such graphs cannot have memory operations, so their copies get other fences.
// expect nothing
CASE(host_copy_in_restricted_graphs) {
  unsigned *pinned = nullptr, *values = allocate_zeros(), *remaining = NEW(unsigned, 1);
  CHECK(cudaMallocHost(&pinned, 2 * sizeof *pinned));
  cudaStream_t stream = create_stream();
  for (const bool is_conditional : {true, false}) {
    cudaGraph_t graph;
    cudaGraphNode_t node;
    cudaGraphNodeParams loop{cudaGraphNodeTypeConditional};
    CHECK(cudaGraphCreate(&graph, 0));
    cudaGraph_t body = graph;
    if (is_conditional) {
      CHECK(cudaGraphConditionalHandleCreate(&loop.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
      loop.conditional.type = cudaGraphCondTypeWhile;
      loop.conditional.size = 1;
      CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
      body = loop.conditional.phGraph_out[0];
    }
    CHECK(cudaStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
    launch_mix(stream, values, 1);
    CHECK(cudaMemcpyAsync(pinned, values, 2 * sizeof *pinned, cudaMemcpyDeviceToHost, stream));
    if (is_conditional) count_down<<<1, 1, 0, stream>>>(loop.conditional.handle, remaining);
    end_capture(stream);
    for (int round = 0; round < 2; ++round) {
      cudaGraphExec_t executable;
      cudaGraphExecUpdateResultInfo update{};
      CHECK(cudaGraphInstantiate(&executable, graph, is_conditional ? 0 : cudaGraphInstantiateFlagDeviceLaunch));
      const cudaError_t update_result = cudaGraphExecUpdate(executable, graph, &update);
      cudaGetLastError();
      const unsigned iteration_count = 3;
      CHECK(cudaMemcpyAsync(remaining, &iteration_count, sizeof iteration_count, cudaMemcpyHostToDevice, stream));
      CHECK(cudaGraphLaunch(executable, stream));
      CHECK(cudaStreamSynchronize(stream));
      size_t node_count = 0;
      CHECK(cudaGraphGetNodes(body, nullptr, &node_count));
      printf("update %d, %zu nodes, values %u %u\n", update_result, node_count, pinned[0], pinned[1]);
      CHECK(cudaGraphExecDestroy(executable));
    }
    CHECK(cudaGraphDestroy(graph));
  }
}
