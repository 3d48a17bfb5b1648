// Graphs, and cooperative and cluster launches.
// every case: kernel=store_at block=6 thread=9 access=write width=4
#include <cooperative_groups.h>

#include "kernels.cuh"

static __global__ void store_between_grid_barriers(int* out, long long index) {
  cooperative_groups::this_grid().sync();
  out[select_index(index)] = 1;  // @store_between_grid_barriers
  cooperative_groups::this_grid().sync();
}

// The buffer is too small for an index of 101.
static int* allocate_small_buffer() {
  int* out = NEW(int, 101);  // @allocated
  print_expected_fault_at(out, 101, 101);
  return out;
}

struct StoreLaunch {
  int* out;
  long long index = 101;
  int value = 1;
  void* arguments[3] = {&out, &index, &value};
  cudaKernelNodeParams parameters{reinterpret_cast<void*>(store_at<int>), 8, 128, 0, arguments};
};

static cudaGraph_t build_store_graph(int* out, cudaGraphNode_t* node) {
  cudaGraph_t graph;
  StoreLaunch launch{out};
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddKernelNode(node, graph, nullptr, 0, &launch.parameters));
  return graph;
}

// expect out-of-bounds counts=store_at:3
CASE(store_past_in_captured_graph) {
  int* out = allocate_small_buffer();
  cudaStream_t stream = create_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  store_at<<<8, 128, 0, stream>>>(out, 100, 1);
  store_at<<<8, 128, 0, stream>>>(out, 101, 1);  // @captured
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  for (int i = 0; i < 3; ++i) CHECK(cudaGraphLaunch(graph, stream));  // @launched
  wait_for_device();
}

// expect out-of-bounds
CASE(store_past_in_explicit_graph) {
  cudaGraphNode_t node;
  cudaGraphExec_t graph = instantiate_graph(build_store_graph(allocate_small_buffer(), &node));
  CHECK(cudaGraphLaunch(graph, nullptr));  // @launched
  wait_for_device();
}

// expect out-of-bounds counts=store_at:1
CASE(store_past_after_graph_update) {
  cudaGraphNode_t node;
  cudaGraphExec_t graph = instantiate_graph(build_store_graph(get_output<int>(), &node));
  CHECK(cudaGraphLaunch(graph, nullptr));
  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaGraphExecUpdate(graph, build_store_graph(allocate_small_buffer(), &node), &result));
  CHECK(cudaGraphLaunch(graph, nullptr));  // @launched
  wait_for_device();
}

// expect out-of-bounds counts=store_at:1
CASE(store_past_after_node_update) {
  cudaGraphNode_t node;
  cudaGraphExec_t graph = instantiate_graph(build_store_graph(get_output<int>(), &node));
  CHECK(cudaGraphLaunch(graph, nullptr));
  StoreLaunch launch{allocate_small_buffer()};
  CHECK(cudaGraphExecKernelNodeSetParams(graph, node, &launch.parameters));
  CHECK(cudaGraphLaunch(graph, nullptr));  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_between_grid_barriers
CASE(store_past_in_cooperative_launch) {
  StoreLaunch launch{allocate_small_buffer()};
  const void* kernel = reinterpret_cast<void*>(store_between_grid_barriers);
  CHECK(cudaLaunchCooperativeKernel(kernel, 8, 128, launch.arguments, 0, nullptr));  // @launched
  wait_for_device();
}

// expect out-of-bounds
CASE(store_past_in_cluster_launch) {
  require_attribute(cudaDevAttrClusterLaunch, 1, "the GPU has no clusters");
  StoreLaunch launch{allocate_small_buffer()};
  cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {4, 1, 1};
  const cudaLaunchConfig_t config{8, 128, 0, nullptr, &attribute, 1};
  CHECK(cudaLaunchKernelExC(&config, launch.parameters.func, launch.arguments));  // @launched
  wait_for_device();
}
