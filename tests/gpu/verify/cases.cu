// Programs for ../verify.py. Most accumulate into memory, so that a second execution would show in their output.
//
// `// expect SEVERITY key=value...` gives the first finding, or `nothing`. `checked` is the minimum count of checked
// launches, `skipped` a reason that must be counted, and `line` the mark on the source line.
#include <cstdio>
#include <thread>

#include "kernels.cuh"

static __device__ int counter;
static __constant__ unsigned* constant_pointer;

static __global__ void count_up(int* number) {
  (*number)++;  // @count_up
}

static __global__ void increment_global() {
  counter++;  // @increment_global
}

static __global__ void histogram(unsigned* bins, const unsigned* values) {
  bins[values[get_thread_index() % kCount] % 64]++;  // @histogram
}

static __global__ void reverse_without_barrier(unsigned* values) {
  __shared__ unsigned tile[1024];
  tile[threadIdx.x] = values[get_thread_index()] + get_thread_index();
  values[get_thread_index()] = tile[1023 - threadIdx.x];
}

static __global__ void add_one(unsigned* values) { values[get_thread_index()] += 1; }
static __global__ void add_to_bytes(char* bytes) { bytes[threadIdx.x] += 1; }
static __global__ void add_through_table(unsigned*** table) { (**table)[get_thread_index()] += 1; }
static __global__ void add_through_constant() { constant_pointer[get_thread_index()] += 1; }

static __global__ void count_calls(unsigned* out) {
  static unsigned calls;
  *out = ++calls * 1000 + ++counter;
}

static __global__ void append_indices(unsigned* list, unsigned* length) {
  list[atomicAdd(length, 1)] = get_thread_index();
}
static __global__ void store_clock(long long* times) { times[get_thread_index()] = clock64(); }

static __global__ void add_to_surface(cudaSurfaceObject_t surface, unsigned* out) {
  *out = surf1Dread<unsigned>(surface, 0) + 1;
  surf1Dwrite(*out, surface, 0);
}

static __global__ void allocate_counter(unsigned** pointer) { *(*pointer = static_cast<unsigned*>(malloc(4))) = 0; }
static __global__ void increment_heap_counter(unsigned** pointer, unsigned* out) { *out = ++**pointer; }

static __global__ void wait_for_flag(const volatile unsigned* flag, unsigned* out) {
  const auto deadline = GPU_NANOSECONDS + 200'000'000;
  while (*flag == 0 && GPU_NANOSECONDS < deadline) {
  }
  *out += *flag;
}

static __global__ void add_through_inverted(unsigned* values, unsigned long long inverted_address) {
  values[get_thread_index()] += 1;
  reinterpret_cast<unsigned*>(~inverted_address)[get_thread_index()] += 1;
}

template <class T>
static T* copy_to_device(T value) {
  T* pointer = NEW(T, 1);
  CHECK(cudaMemcpy(pointer, &value, sizeof value, cudaMemcpyDefault));
  return pointer;
}

static unsigned* allocate_pinned_zeros() {
  unsigned* values = nullptr;
  CHECK(cudaMallocHost(&values, kCount * 4));
  memset(values, 0, kCount * 4);
  return values;
}

// expect error kernel=count_up cause=race line=@count_up offset=0
CASE(race) {
  count_up<<<dim3(65000, 60), 512>>>(copy_to_device(0));
  wait_for_device();
}

// expect error kernel=count_up cause=race line=@count_up memory=managed
CASE(race_in_managed_memory) {
  int* number = nullptr;
  CHECK(cudaMallocManaged(&number, 4));
  *number = 0;
  count_up<<<65000, 512>>>(number);
  wait_for_device();
}

// expect error kernel=increment_global cause=race line=@increment_global
CASE(race_on_a_variable) {
  increment_global<<<65000, 512>>>();
  wait_for_device();
}

// expect error kernel=histogram cause=race line=@histogram
CASE(race_by_data) {
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, 1);
  histogram<<<65000, 512>>>(allocate_zeros(), values);
  wait_for_device();
}

// expect error kernel=reverse_without_barrier cause=race
CASE(race_in_shared_memory) {
  reverse_without_barrier<<<4096, 1024>>>(NEW(unsigned, 4096 * 1024));
  wait_for_device();
}

// The script flips a bit in one of these launches.
// expect nothing checked=200
CASE(sums) {
  unsigned* values = allocate_zeros();
  for (int i = 0; i < 200; ++i) add_one<<<kCount / 128, 128>>>(values);
  print_buffer_digest(values);
}

// expect nothing checked=6
CASE(variables_and_odd_bytes) {
  unsigned* values = allocate_zeros();
  char* bytes = NEW(char, 301);
  CHECK(cudaMemset(bytes, 0, 301));
  for (int i = 0; i < 3; ++i) count_calls<<<1, 1>>>(values + i);
  for (int i = 0; i < 3; ++i) add_to_bytes<<<1, 300>>>(bytes + 1);
  CHECK(cudaMemcpy(values + 4, bytes, 301, cudaMemcpyDefault));
  print_buffer_digest(values);
}

// expect nothing checked=2
CASE(pointers_to_device_memory) {
  unsigned* values = allocate_zeros();
  add_through_table<<<8, 128>>>(copy_to_device(copy_to_device(values)));
  CHECK(cudaMemcpyToSymbol(constant_pointer, &values, sizeof values));
  add_through_constant<<<8, 128>>>();
  print_buffer_digest(values);
}

// expect nothing checked=1 skipped=foreign-memory
CASE(pointers_to_host_memory) {
  unsigned* values = allocate_pinned_zeros();
  add_through_table<<<8, 128>>>(copy_to_device(copy_to_device(values)));
  add_one<<<8, 128>>>(allocate_zeros());
  CHECK(cudaMemcpyToSymbol(constant_pointer, &values, sizeof values));
  add_through_constant<<<8, 128>>>();
  wait_for_device();
  print_digest(values, kCount * 4);
}

// expect nothing skipped=out-of-reach
CASE(computed_pointer_to_host_memory) {
  unsigned* values = allocate_pinned_zeros();
  add_through_inverted<<<8, 128>>>(allocate_zeros(), ~reinterpret_cast<unsigned long long>(values));
  wait_for_device();
  print_digest(values, kCount * 4);
}

// expect nothing skipped=out-of-reach
CASE(computed_pointer_to_shared_memory) {
  unsigned* values = allocate_zeros();
  cudaIpcMemHandle_t handle;
  CHECK(cudaIpcGetMemHandle(&handle, values));
  add_through_inverted<<<8, 128>>>(allocate_zeros(), ~reinterpret_cast<unsigned long long>(values));
  print_buffer_digest(values);
}

// expect nothing skipped=foreign-memory
CASE(pointer_to_pageable_memory) {
  int is_supported = 0;
  CHECK(cudaDeviceGetAttribute(&is_supported, cudaDevAttrPageableMemoryAccess, 0));
  if (is_supported == 0) skip_case("this GPU cannot reach pageable memory");
  auto* values = new unsigned[kCount]();
  add_through_table<<<8, 128>>>(copy_to_device(copy_to_device(values)));
  wait_for_device();
  print_digest(values, kCount * 4);
}

// expect nothing skipped=foreign-memory
CASE(managed_memory_beside_a_thread) {
  unsigned* values = nullptr;
  CHECK(cudaMallocManaged(&values, kCount * 4));
  memset(values, 0, kCount * 4);
  std::jthread idle_thread([](std::stop_token stop) {
    while (!stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  add_one<<<8, 128>>>(values);
  print_buffer_digest(values);
}

// expect nothing skipped=surfaces
CASE(surface) {
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<unsigned>();
  cudaResourceDesc resource{.resType = cudaResourceTypeArray};
  CHECK(cudaMallocArray(&resource.res.array.array, &format, 64, 0, cudaArraySurfaceLoadStore));
  unsigned* values = allocate_zeros();
  CHECK(cudaMemcpy2DToArray(resource.res.array.array, 0, 0, values, 256, 256, 1, cudaMemcpyDefault));
  cudaSurfaceObject_t surface = 0;
  CHECK(cudaCreateSurfaceObject(&surface, &resource));
  for (int i = 0; i < 2; ++i) add_to_surface<<<1, 1>>>(surface, values + i);
  print_buffer_digest(values);
}

// expect nothing skipped=device-runtime
CASE(device_heap) {
  unsigned** pointer = NEW(unsigned*, 1);
  unsigned* values = allocate_zeros();
  allocate_counter<<<1, 1>>>(pointer);
  for (int i = 0; i < 2; ++i) increment_heap_counter<<<1, 1>>>(pointer, values + i);
  print_buffer_digest(values);
}

// The first kernel would time out if verification delayed the second.
// expect nothing skipped=kernel-timeout
CASE(kernel_awaits_a_later_one) {
  unsigned* flag = allocate_zeros();
  unsigned* values = allocate_zeros();
  add_one<<<1, 1>>>(values);  // loading it later would wait for the running kernel
  wait_for_device();
  cudaStream_t streams[] = {create_stream(), create_stream()};
  wait_for_flag<<<1, 1, 0, streams[0]>>>(flag, values);
  add_one<<<1, 1, 0, streams[1]>>>(flag);
  wait_for_device();
  print_buffer_digest(values);
}

// expect nothing checked=2
CASE(pools_and_graph_memory) {
  cudaStream_t stream = create_stream();
  unsigned* values = nullptr;
  CHECK(cudaMallocAsync(&values, kCount * 4, stream));
  CHECK(cudaMemsetAsync(values, 0, kCount * 4, stream));
  add_one<<<8, 128, 0, stream>>>(values);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  unsigned* scratch = nullptr;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMallocAsync(&scratch, 64 << 20, stream));
  add_one<<<8, 128, 0, stream>>>(scratch);
  CHECK(cudaFreeAsync(scratch, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&replay, graph));
  add_one<<<8, 128, 0, stream>>>(values);
  CHECK(cudaGraphLaunch(replay, stream));
  wait_for_device();
  CHECK(cudaDeviceGraphMemTrim(0));
  add_one<<<8, 128, 0, stream>>>(values);
  wait_for_device();
  print_buffer_digest(values);
}

// expect note kernel=append_indices cause=atomics
CASE(list_in_scheduling_order) {
  unsigned* length = allocate_zeros();
  append_indices<<<4096, 256>>>(NEW(unsigned, 4096 * 256), length);
  print_buffer_digest(length);
}

// expect note kernel=store_clock cause=clock
CASE(clock) {
  store_clock<<<8, 128>>>(NEW(long long, 1024));
  wait_for_device();
}
