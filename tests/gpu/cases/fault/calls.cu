// Bugs that are visible in driver calls, with no fault on the GPU.
#include "kernels.cuh"

// expect launch-failed severity=warning kernel=mix_values status=0
CASE(every_launch_rejected) {
  unsigned* values = allocate_zeros();
  for (int i = 0; i < 3; ++i) mix_values<<<8, 128, 1 << 20>>>(values, 1);  // @launched
  cudaDeviceSynchronize();
}

// expect out-of-memory also=leak
CASE(leak_then_out_of_memory) {
  for (int step = 0; step < 300; ++step) {
    launch_mix(nullptr, NEW(unsigned, 1 << 20), step);
    CHECK(cudaFree(NEW(char, 4096)));
  }
  NEW(char, size_t{1} << 42);
}

// The freed buffer shares a page with a live one, so the GPU does not fault.
// expect use-after-free severity=warning kernel=mix_values status=0 evidence=record
CASE(stale_graph_warning) {
  allocate_zeros();
  cudaStream_t stream = create_stream();
  unsigned* values = NEW(unsigned, kCount);  // @allocated
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch_mix(stream, values, 1);
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  CHECK(cudaFree(values));  // @freed
  print_expected_fault_at(values, kCount, 0);
  CHECK(cudaGraphLaunch(graph, stream));  // @launched
  wait_for_device();
}

// The rejected launch has been evicted from the operation ring buffer by the time of exit.
// expect launch-failed severity=warning kernel=mix_values status=0 message=65,535
CASE(grid_y_limit_after_success) {
  unsigned* values = allocate_zeros();
  mix_values<<<dim3(1, 1000), 1>>>(values, 1000);
  mix_values<<<dim3(1, 70'000), 1>>>(values, 70'000);  // @launched
  for (int step = 0; step < 20'000; ++step) mix_values<<<1, 1>>>(values, 1);
  cudaDeviceSynchronize();
}

// The program ignores the second call's error.
// expect double-free severity=warning status=0 evidence=record modes=run,guard
CASE(double_free) {
  unsigned* values = NEW(unsigned, kCount);  // @allocated
  launch_mix(nullptr, values, 1);
  print_expected_fault_at(values, kCount, 0);
  CHECK(cudaFree(values));  // @freed
  cudaFree(values);         // @called
}

// expect double-free severity=warning status=0 evidence=record
CASE(double_free_pinned) {
  unsigned* values = nullptr;
  CHECK(cudaMallocHost(&values, kCount * sizeof *values));  // @allocated
  print_expected_fault_at(values, kCount, 0);
  CHECK(cudaFreeHost(values));  // @freed
  cudaFreeHost(values);         // @called
}

// The replay can crash the process, so the warning must be recorded before it.
// expect use-after-free severity=warning evidence=record message=copy modes=native,run
CASE(graph_copy_from_freed_pinned) {
  unsigned* values = allocate_zeros();
  cudaStream_t stream = create_stream();
  unsigned *live_buffer = nullptr, *staging = nullptr;
  CHECK(cudaMallocHost(&live_buffer, 4096));
  CHECK(cudaMallocHost(&staging, 1024 * sizeof *staging));  // @allocated
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMemcpyAsync(values, staging, 1024 * sizeof *staging, cudaMemcpyHostToDevice, stream));
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  CHECK(cudaFreeHost(staging));  // @freed
  print_expected_fault_at(staging, 1024, 0);
  cudaGraphLaunch(graph, stream);  // @launched
  cudaDeviceSynchronize();
  std::exit(1);
}
