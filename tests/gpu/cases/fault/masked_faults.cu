// Faults that enabling core dumps would mask. The error must come from the same call as natively, or earlier.
// every case: kernel=store_at block=6 thread=9 access=write width=4 evidence=last-store modes=native,run
#include <unistd.h>

#include "kernels.cuh"

static void launch_last_store(cudaStream_t stream = nullptr) {
  float* out = NEW(float, kCount);  // @allocated
  print_expected_fault_at(out, kCount, kFarIndex);
  store_at<<<8, 128, 0, stream>>>(out, kFarIndex, 1.0F);  // @launched
}

template <typename Handle>
static cudaError_t poll_until_ready(cudaError_t (*query)(Handle), Handle handle) {
  cudaError_t result = cudaErrorNotReady;
  while (result == cudaErrorNotReady) result = query(handle);
  return result;
}

static cudaEvent_t record_event_after_last_store() {
  cudaEvent_t event;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  launch_last_store();
  cudaEventRecord(event);
  return event;
}

// The first launch loads the kernel, so that the later ones are queued immediately.
static void queue_behind_fault(unsigned* visible) {
  launch_mix(nullptr, allocate_zeros(), 0);
  launch_last_store();
  for (int i = 0; i < 100; ++i) mix_values<<<1, 1>>>(visible, 1);
}

// expect out-of-bounds
CASE(last_store_stream_wait) {
  cudaStream_t stream = create_stream();
  launch_last_store(stream);
  CHECK(cudaStreamSynchronize(stream));
}

// expect out-of-bounds
CASE(last_store_in_wait_known_to_be_long) {
  cudaStream_t stream = create_stream();
  float* out = NEW(float, kCount);  // @allocated
  for (int round = 0; round < 5; ++round) {
    if (round == 4) print_expected_fault_at(out, kCount, kFarIndex);
    CHECK(cudaLaunchHostFunc(stream, [](void*) { usleep(2000); }, nullptr));
    store_at<<<8, 128, 0, stream>>>(out, round == 4 ? kFarIndex : 0, 1.0F);  // @launched
    CHECK(cudaStreamSynchronize(stream));
  }
}

// expect out-of-bounds
CASE(last_store_device_wait) {
  launch_last_store();
  CHECK(cudaDeviceSynchronize());
}

// expect out-of-bounds
CASE(last_store_event_wait) { CHECK(cudaEventSynchronize(record_event_after_last_store())); }

// expect out-of-bounds
CASE(last_store_event_of_graph) {
  cudaStream_t stream = create_stream();
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t recording;
  CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddEventRecordNode(&node, graph, nullptr, 0, event));
  CHECK(cudaGraphInstantiate(&recording, graph));
  CHECK(cudaGraphUpload(recording, stream));
  CHECK(cudaEventRecord(event, stream));
  CHECK(cudaEventSynchronize(event));
  launch_last_store(stream);
  CHECK(cudaGraphLaunch(recording, stream));
  CHECK(cudaEventSynchronize(event));
}

// expect out-of-bounds
CASE(last_store_stream_query) {
  launch_last_store();
  CHECK(poll_until_ready(cudaStreamQuery, cudaStream_t{}));
}

// expect out-of-bounds
CASE(last_store_event_query) { CHECK(poll_until_ready(cudaEventQuery, record_event_after_last_store())); }

// expect out-of-bounds
CASE(last_store_copy) {
  const float* other = get_output();
  float host = 0;
  launch_last_store();
  CHECK(cudaMemcpy(&host, other, sizeof host, cudaMemcpyDeviceToHost));
}

// expect out-of-bounds
CASE(last_store_host_function) {
  launch_last_store();
  cudaLaunchHostFunc(nullptr, [](void*) { report_leak("a host function ran"); }, nullptr);
  usleep(200'000);
  CHECK(cudaDeviceSynchronize());
}

// expect out-of-bounds status=70
CASE(last_store_exit) { launch_last_store(); }

// expect out-of-bounds status=70
CASE(errors_ignored) {
  unsigned* values = allocate_zeros();
  launch_last_store();
  for (unsigned i = 0; i < 10; ++i) {
    launch_mix(nullptr, values, i);
    if (cudaDeviceSynchronize() == cudaSuccess) report_leak("a wait succeeded");
    usleep(20'000);
  }
}

// expect out-of-bounds status=70
CASE(reset_after_fault) {
  launch_last_store();
  cudaDeviceSynchronize();
  CHECK(cudaDeviceReset());
}

// expect out-of-bounds optional=error
CASE(queued_work_reaches_host) {
  unsigned* pinned = nullptr;
  CHECK(cudaMallocHost(&pinned, sizeof *pinned));
  *pinned = 0;
  queue_behind_fault(pinned);
  for (int i = 0; i < 3000 && *pinned == 0; ++i) usleep(100);
  if (*pinned != 0) report_leak("a queued kernel wrote to pinned memory");
  CHECK(cudaDeviceSynchronize());
}

CASE(faulting_peer) {
  cudaIpcMemHandle_t handle;
  receive_message(&handle, sizeof handle);
  void* shared = nullptr;
  CHECK(cudaIpcOpenMemHandle(&shared, handle, cudaIpcMemLazyEnablePeerAccess));
  queue_behind_fault(static_cast<unsigned*>(shared));
  CHECK(cudaDeviceSynchronize());
}

// The child is terminated, so it gets no error.
// expect out-of-bounds status=70 optional=error
CASE(queued_work_reaches_peer) {
  unsigned* shared = allocate_zeros();
  cudaIpcMemHandle_t handle;
  CHECK(cudaIpcGetMemHandle(&handle, shared));
  run_child("faulting_peer", &handle, sizeof handle);
  unsigned first = 0;
  CHECK(cudaMemcpy(&first, shared, sizeof first, cudaMemcpyDeviceToHost));
  if (first != 0) report_leak("a queued kernel wrote to another process's memory");
}
