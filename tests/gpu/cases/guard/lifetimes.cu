// Stale pointers, and stream-ordered memory. A live buffer keeps the page mapped, so natively nothing faults.
// every case: block=6 thread=9 width=4
#include <thread>

#include "kernels.cuh"

// expect use-after-free kernel=load_from access=read
CASE(read_after_free) {
  float* out = get_output();
  float* stale = NEW(float, kCount);  // @allocated
  CHECK(cudaFree(stale));             // @freed
  print_expected_fault_at(stale, kCount, 10);
  load_from<<<8, 128>>>(stale + 10, out, out);  // @launched
  wait_for_device();
}

// expect use-after-free kernel=store_to access=write
CASE(write_after_free_and_reuse) {
  get_output();
  float* stale = NEW(float, kCount);  // @allocated
  CHECK(cudaFree(stale));             // @freed
  float* new_buffer = NEW(float, kCount);
  print_expected_fault_at(stale, kCount, 0);
  store_to<<<8, 128>>>(stale, new_buffer);  // @launched
  wait_for_device();
}

// expect use-after-free kernel=load_from access=read
CASE(stale_after_growing) {
  float* out = get_output();
  float* old = NEW(float, 1024);  // @allocated
  float* grown = NEW(float, 2048);
  CHECK(cudaMemcpy(grown, old, 4096, cudaMemcpyDefault));
  CHECK(cudaFree(old));  // @freed
  for (int i = 0; i < 20; ++i) NEW(float, 1024);
  print_expected_fault_at(old, 1024, 1023);
  load_from<<<8, 128>>>(old + 1023, grown, out);  // @launched
  wait_for_device();
}

// expect use-after-free kernel=store_to access=write
CASE(freed_by_another_thread) {
  float* out = get_output();
  float* stale = NEW(float, kCount);  // @allocated
  std::thread([stale] {
    CHECK(cudaFree(stale));  // @freed
  }).join();
  print_expected_fault_at(stale, kCount, 0);
  store_to<<<8, 128>>>(stale, out);  // @launched
  wait_for_device();
}

// expect use-after-free kernel=load_from access=read
CASE(read_after_asynchronous_free) {
  cudaStream_t stream = create_stream();
  float *live_buffer, *stale, *new_buffer;
  CHECK(cudaMallocAsync(&live_buffer, 4096, stream));
  CHECK(cudaMallocAsync(&stale, kCount * 4, stream));  // @allocated
  CHECK(cudaFreeAsync(stale, stream));                 // @freed
  CHECK(cudaStreamSynchronize(stream));
  CHECK(cudaMallocAsync(&new_buffer, kCount * 4, stream));
  print_expected_fault_at(stale, kCount, 0);
  load_from<<<8, 128, 0, stream>>>(stale, new_buffer, live_buffer);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write
CASE(write_past_pool_buffer) {
  cudaStream_t stream = create_stream();
  float *values, *next;
  CHECK(cudaMallocAsync(&values, kCount * 4, stream));  // @allocated
  CHECK(cudaMallocAsync(&next, kCount * 4, stream));
  print_expected_fault_at(values, kCount, kCount);
  store_at<<<8, 128, 0, stream>>>(values, kCount, 1.0F);  // @launched
  wait_for_device();
}

// expect use-after-free kernel=store_to access=write
CASE(stale_graph) {
  float* out = get_output();
  cudaStream_t stream = create_stream();
  float* stale = NEW(float, kCount);  // @allocated
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  store_to<<<8, 128, 0, stream>>>(stale, out);  // @captured
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  CHECK(cudaGraphLaunch(graph, stream));
  wait_for_device();
  CHECK(cudaFree(stale));  // @freed
  NEW(float, kCount);
  print_expected_fault_at(stale, kCount, 0);
  CHECK(cudaGraphLaunch(graph, stream));  // @launched
  wait_for_device();
}
