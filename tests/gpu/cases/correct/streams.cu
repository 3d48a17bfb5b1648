// Streams, events, threads and the less usual launches.
#include <cooperative_groups.h>

#include <thread>

#include "kernels.cuh"

static __global__ void print_number(int number) { printf("device output: %d\n", number); }

static __global__ void reverse_values(unsigned* values) {
  const unsigned value = values[get_thread_index()];
  cooperative_groups::this_grid().sync();
  values[1023 - get_thread_index()] = value;
}

static __global__ void use_heap(unsigned* values) {
  auto* element = static_cast<volatile unsigned*>(malloc(64));
  *element = get_thread_index();
  values[get_thread_index()] += *element;
  free(const_cast<unsigned*>(element));
}

// expect nothing
CASE(streams_and_events) {
  unsigned* values = allocate_zeros();
  cudaStream_t streams[] = {create_stream(), create_stream(), create_stream(), nullptr};
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  for (unsigned i = 0; i < 400; ++i) {
    launch_mix(streams[i % 4], values, i);
    CHECK(cudaEventRecord(event, streams[i % 4]));
    CHECK(cudaStreamWaitEvent(streams[(i + 1) % 4], event));
  }
  while (cudaEventQuery(event) == cudaErrorNotReady) std::this_thread::yield();
  CHECK(cudaLaunchHostFunc(streams[0], [](void*) { puts("a host function ran"); }, nullptr));
  for (int i = 0; i < 3; ++i) CHECK(cudaStreamDestroy(streams[i]));
  print_buffer_digest(values);
}

// expect nothing
CASE(threads) {
  unsigned* results[8];
  std::thread workers[8];
  for (unsigned i = 0; i < 8; ++i) {
    workers[i] = std::thread([&results, i] {
      cudaStream_t stream = create_stream();
      results[i] = allocate_zeros();
      for (unsigned step = 0; step < 200; ++step) launch_mix(stream, results[i], i + step);
      CHECK(cudaFree(NEW(char, 1000 + i)));
      CHECK(cudaStreamSynchronize(stream));
    });
  }
  for (std::thread& worker : workers) worker.join();
  for (unsigned* values : results) print_buffer_digest(values);
}

// expect nothing
CASE(printf_heap_and_cooperative) {
  unsigned* values = allocate_zeros();
  print_number<<<1, 1>>>(42);
  use_heap<<<8, 128>>>(values);
  void* arguments[] = {&values};
  CHECK(cudaLaunchCooperativeKernel(reverse_values, 8, 128, arguments));
  cudaLaunchConfig_t config{.gridDim = 8, .blockDim = 128};
  CHECK(cudaLaunchKernelEx(&config, mix_values, values, 7U));
  print_buffer_digest(values);
}

// expect nothing
CASE(handled_errors) {
  unsigned* values = allocate_zeros();
  void* huge = nullptr;
  printf("allocation: %d\n", cudaMalloc(&huge, size_t{1} << 46));
  printf("device: %d\n", cudaSetDevice(99));
  printf("free: %d\n", cudaFree(values + 1));
  cudaGetLastError();
  // As an autotuner does: try the largest block first.
  for (int threads = 4096; mix_values<<<kCount / threads, threads>>>(values, 1), cudaGetLastError() != cudaSuccess;)
    threads /= 2;
  print_buffer_digest(values);
}

// Gives up after about 5 s.
static __global__ void wait_for_flag(volatile unsigned* values) {
  const long long deadline = clock64() + 10'000'000'000;
  while (values[0] == 0 && clock64() < deadline) continue;
  values[1] = values[0];
}

static __global__ void set_flag(volatile unsigned* values) { values[0] = 7; }

// Loading a module between the two launches would wait for the first.
// expect nothing
CASE(consumer_before_preloaded_producer) {
  unsigned* values = allocate_zeros();
  cudaFuncAttributes attributes{};
  CHECK(cudaFuncGetAttributes(&attributes, set_flag));
  cudaStream_t consumer = nullptr, producer = nullptr;
  CHECK(cudaStreamCreate(&consumer));
  CHECK(cudaStreamCreate(&producer));
  wait_for_flag<<<1, 1, 0, consumer>>>(values);
  set_flag<<<1, 1, 0, producer>>>(values);
  print_buffer_digest(values);
}
