// A kernel's last store faults in a graph with restricted node types. The copy node after it must not be seen.
// every case: kernel=store_at block=6 thread=9 access=write width=4 evidence=last-store modes=native,run optional=error
#include <unistd.h>

#include "kernels.cuh"

// Adds the kernel and the copy to `graph`. Returns the copy's destination, in pinned memory.
static volatile unsigned* add_fault_and_copy(cudaGraph_t graph, bool has_copy = true) {
  unsigned *pinned = nullptr, *source = allocate_zeros();
  CHECK(cudaMallocHost(&pinned, sizeof *pinned));
  *pinned = 0;
  launch_mix(nullptr, source, 1);
  wait_for_device();
  float* out = NEW(float, kCount);  // @allocated
  print_expected_fault_at(out, kCount, kFarIndex);
  cudaStream_t stream = create_stream();
  CHECK(cudaStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  store_at<<<8, 128, 0, stream>>>(out, kFarIndex, 1.0F);  // @captured
  if (has_copy) CHECK(cudaMemcpyAsync(pinned, source, sizeof *pinned, cudaMemcpyDeviceToHost, stream));
  end_capture(stream);
  return pinned;
}

static void launch_and_read(cudaGraph_t graph, unsigned long long flags, const volatile unsigned* pinned,
                            bool is_polling = true) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph, flags));
  CHECK(cudaGraphLaunch(executable, create_stream()));  // @launched
  for (int i = 0; is_polling && i < 2000 && *pinned == 0; ++i) usleep(100);
  const cudaError_t result = *pinned == 0 ? cudaDeviceSynchronize() : cudaSuccess;
  if (*pinned != 0) report_leak("a copy node wrote to pinned memory");
  CHECK(result);
}

// Returns the body.
static cudaGraph_t create_conditional_graph(cudaGraph_t& graph, cudaGraphNode_t& node) {
  cudaGraphNodeParams parameters{cudaGraphNodeTypeConditional};
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  parameters.conditional.type = cudaGraphCondTypeIf;
  parameters.conditional.size = 1;
  CHECK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
  return parameters.conditional.phGraph_out[0];
}

// expect out-of-bounds
CASE(copy_after_fault_in_conditional) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  const volatile unsigned* pinned = add_fault_and_copy(create_conditional_graph(graph, node));
  launch_and_read(graph, 0, pinned);
}

// expect out-of-bounds
CASE(copy_after_fault_behind_conditional) {
  cudaGraph_t graph;
  cudaGraphNode_t node, copy;
  unsigned* source = allocate_zeros();
  launch_mix(nullptr, source, 1);
  volatile unsigned* pinned = add_fault_and_copy(create_conditional_graph(graph, node), false);
  CHECK(cudaGraphAddMemcpyNode1D(&copy, graph, &node, 1, const_cast<unsigned*>(pinned), source, sizeof *source,
                                 cudaMemcpyDeviceToHost));
  launch_and_read(graph, 0, pinned);
}

// expect out-of-bounds
CASE(wait_after_fault_in_conditional) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  const volatile unsigned* pinned = add_fault_and_copy(create_conditional_graph(graph, node), false);
  launch_and_read(graph, 0, pinned, false);
}

// expect out-of-bounds
CASE(copy_after_fault_in_device_graph) {
  cudaGraph_t graph;
  CHECK(cudaGraphCreate(&graph, 0));
  launch_and_read(graph, cudaGraphInstantiateFlagDeviceLaunch, add_fault_and_copy(graph));
}

// expect out-of-bounds
CASE(copy_after_fault_in_awaited_device_graph) {
  cudaGraph_t graph;
  CHECK(cudaGraphCreate(&graph, 0));
  launch_and_read(graph, cudaGraphInstantiateFlagDeviceLaunch, add_fault_and_copy(graph), false);
}
