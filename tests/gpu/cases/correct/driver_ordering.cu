// Programs that the agent's fences and barriers could disturb.
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "green_context.h"
#include "kernels.cuh"

static __global__ void store_value(unsigned* destination, unsigned value) { *destination = value; }

// expect nothing
CASE(green_context_memory) {
  CHECK(cudaFree(nullptr));
  const GreenContext green;
  CHECK(cuCtxPushCurrent(green.context));
  unsigned* buffer = NEW(unsigned, 1024);
  CHECK(cuCtxPopCurrent(nullptr));
  store_value<<<1, 1, 0, green.stream>>>(buffer, 5);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaStreamQuery(green.stream));
  CHECK(cudaStreamDestroy(green.stream));
  CHECK(cuGreenCtxDestroy(green.handle));
  store_value<<<1, 1>>>(buffer + 1, 6);
  unsigned values[2];
  CHECK(cudaMemcpy(values, buffer, sizeof values, cudaMemcpyDeviceToHost));
  printf("%u %u\n", values[0], values[1]);
  CHECK(cudaFree(buffer));
}

// Streams that wait for this thread fill the hardware queues, where the agent's barrier may be queued.
// expect nothing
CASE(query_beside_blocked_streams) {
  unsigned* release_flag = nullptr;
  CHECK(cudaMallocHost(&release_flag, sizeof *release_flag));
  unsigned* buffer = allocate_zeros();
  store_value<<<1, 1>>>(buffer, 0);
  for (int stream_count : {3, 7, 20}) {
    *release_flag = 0;
    cudaStream_t finished = create_stream();
    store_value<<<1, 1, 0, finished>>>(buffer, 1);
    for (int index = 0; index < stream_count; ++index) {
      cudaStream_t blocked = create_stream();
      CHECK(cuStreamWaitValue32(blocked, reinterpret_cast<CUdeviceptr>(release_flag), 1, CU_STREAM_WAIT_VALUE_EQ));
      store_value<<<1, 1, 0, blocked>>>(buffer, 2);
    }
    usleep(2000);
    const auto start = std::chrono::steady_clock::now();
    const cudaError_t state = cudaStreamQuery(finished);
    printf("%d streams: %d, prompt: %d\n", stream_count, state,
           std::chrono::steady_clock::now() - start < std::chrono::seconds(2));
    *release_flag = 1;
    CHECK(cudaDeviceSynchronize());
  }
}

// The driver removes no node from such a graph, and a child graph is updated in place.
// expect nothing
CASE(graph_with_allocation_and_host_copy) {
  unsigned* pinned = nullptr;
  CHECK(cudaMallocHost(&pinned, sizeof *pinned));
  cudaStream_t stream = create_stream();
  const auto capture_graph = [&](unsigned* buffer, unsigned value) {
    const bool allocates = buffer == nullptr;
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    if (allocates) CHECK(cudaMallocAsync(&buffer, sizeof *buffer, stream));
    store_value<<<1, 1, 0, stream>>>(buffer, value);
    CHECK(cudaMemcpyAsync(pinned, buffer, sizeof *buffer, cudaMemcpyDefault, stream));
    if (allocates) CHECK(cudaFreeAsync(buffer, stream));
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
  };
  const auto replay_graph = [&](cudaGraphExec_t executable) {
    CHECK(cudaGraphLaunch(executable, stream));
    CHECK(cudaStreamSynchronize(stream));
    printf("%u\n", *pinned);
  };
  cudaGraphExec_t executable;
  cudaGraph_t graph = capture_graph(nullptr, 1);
  for (int round = 0; round < 2; ++round) {
    CHECK(cudaGraphInstantiate(&executable, graph));
    replay_graph(executable);
    CHECK(cudaGraphExecDestroy(executable));
  }

  unsigned* buffer = allocate_zeros();
  // The same topology, with its nodes created in the other order.
  cudaStream_t branch = create_stream();
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  for (const bool copies_first : {true, false}) {
    const auto queue_copy = [&] { CHECK(cudaMemcpyAsync(pinned, buffer, sizeof *buffer, cudaMemcpyDefault, stream)); };
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    store_value<<<1, 1, 0, stream>>>(buffer, 7);
    CHECK(cudaEventRecord(event, stream));
    CHECK(cudaStreamWaitEvent(branch, event));
    store_value<<<1, 1, 0, stream>>>(buffer, 8 + copies_first);
    store_value<<<1, 1, 0, branch>>>(buffer + 1, 0);
    if (copies_first) queue_copy();
    store_value<<<1, 1, 0, branch>>>(buffer + 1, 0);
    if (!copies_first) queue_copy();
    CHECK(cudaEventRecord(event, branch));
    CHECK(cudaStreamWaitEvent(stream, event));
    store_value<<<1, 1, 0, stream>>>(buffer + 1, 0);
    CHECK(cudaStreamEndCapture(stream, &graph));
    cudaGraphExecUpdateResultInfo update;
    CHECK(copies_first ? cudaGraphInstantiate(&executable, graph) : cudaGraphExecUpdate(executable, graph, &update));
    replay_graph(executable);
  }

  cudaGraphNode_t child;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddChildGraphNode(&child, graph, nullptr, 0, capture_graph(buffer, 2)));
  CHECK(cudaGraphInstantiate(&executable, graph));
  replay_graph(executable);
  CHECK(cudaGraphExecChildGraphNodeSetParams(executable, child, capture_graph(buffer, 3)));
  replay_graph(executable);
  CHECK(cudaGraphInstantiate(&executable, capture_graph(buffer, 4), cudaGraphInstantiateFlagDeviceLaunch));
  replay_graph(executable);
}

// expect nothing
CASE(own_dump_settings) {
  CHECK(cuInit(0));
  char file[] = "own.core";
  size_t size = sizeof file;
  CHECK(cuCoredumpSetAttributeGlobal(CU_COREDUMP_FILE, file, &size));
  for (const CUcoredumpSettings setting : {CU_COREDUMP_ENABLE_ON_EXCEPTION, CU_COREDUMP_ENABLE_USER_TRIGGER}) {
    bool enabled = true;
    size = sizeof enabled;
    CHECK(cuCoredumpGetAttributeGlobal(setting, &enabled, &size));
    printf("%d\n", enabled);
  }
  allocate_zeros();
}
