// Uses of memory that nothing wrote. Only one thread reads such memory.
// every case: block=6 thread=9 access=read width=4
#include <cuda_fp16.h>

#include "kernels.cuh"

// Nothing writes the elements from `kWrittenCount` on.
constexpr int kWrittenCount = 100, kElementCount = 200, kUnwrittenIndex = 150;

template <typename Element>
static Element* allocate_partly_written() {
  Element* buffer = NEW(Element, kElementCount);  // @allocated
  CHECK(cudaMemset(buffer, 0, kWrittenCount * sizeof(Element)));
  print_expected_fault_at(buffer, kElementCount, kUnwrittenIndex);
  return buffer;
}

template <typename Element>
static __global__ void add_one(const Element* in, Element* out, long long index) {
  const Element* source = in + select_index(index);
  out[get_thread_index()] = *source + Element(1);  // @add_one
}

// Nothing in the code shows that a thread's value reaches the result.
template <typename Element>
static __global__ void sum_block(const Element* in, Element* out, long long index) {
  __shared__ Element sums[128];
  const Element* source = in + select_index(index);
  sums[threadIdx.x] = *source;  // @sum_block
  for (unsigned stride = 64; stride != 0; stride /= 2) {
    __syncthreads();
    if (threadIdx.x < stride) sums[threadIdx.x] += sums[threadIdx.x + stride];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

static __global__ void branch_on_flag(const int* flags, int* out, long long index) {
  const int* flag = flags + select_index(index);
  if (*flag != 0) out[get_thread_index()] = 1;  // @branch_on_flag
}

static __global__ void add_to_row(int* const* rows, long long index) {
  int* element = rows[0] + select_index(index);
  rows[1][get_thread_index()] = *element * 3;  // @add_to_row
}

// It has no barrier of its own.
template <typename Element>
static __global__ void accumulate_shared(Element* out, long long index) {
  __shared__ Element totals[kElementCount];
  totals[threadIdx.x] = threadIdx.x;
  __syncwarp();
  const int slot = get_thread_index() == kFaultingThread ? index : threadIdx.x ^ 1;
  out[get_thread_index()] = totals[slot] * 3;  // @accumulate_shared
}

template <typename Element>
static void launch_with_unwritten_input(void (*kernel)(const Element*, Element*, long long)) {
  Element* out = get_output<Element>();
  kernel<<<8, 128>>>(allocate_partly_written<Element>(), out, kUnwrittenIndex);  // @launched
  wait_for_device();
}

// expect uninitialized-read kernel=add_one
CASE(unwritten_integer) { launch_with_unwritten_input(add_one<int>); }

// expect uninitialized-read kernel=add_one width=8
CASE(unwritten_double) { launch_with_unwritten_input(add_one<double>); }

// expect uninitialized-read kernel=add_one width=2
CASE(unwritten_half) { launch_with_unwritten_input(add_one<__half>); }

// expect uninitialized-read kernel=sum_block
CASE(unwritten_float_in_reduction) { launch_with_unwritten_input(sum_block<float>); }

// expect uninitialized-read kernel=sum_block width=8
CASE(unwritten_double_in_reduction) { launch_with_unwritten_input(sum_block<double>); }

// expect uninitialized-read kernel=branch_on_flag
CASE(unwritten_flag) { launch_with_unwritten_input(branch_on_flag); }

// expect uninitialized-read kernel=add_at access=atomic
CASE(unwritten_counter) {
  int* counts = allocate_partly_written<int>();
  add_at<<<8, 128>>>(counts, kUnwrittenIndex);  // @launched
  wait_for_device();
}

// expect uninitialized-read kernel=add_to_row
CASE(unwritten_behind_loaded_pointer) {
  int* const rows[] = {allocate_partly_written<int>(), get_output<int>()};
  int** table = NEW(int*, 2);
  CHECK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
  add_to_row<<<8, 128>>>(table, kUnwrittenIndex);  // @launched
  wait_for_device();
}

// expect uninitialized-read kernel=add_one
CASE(unwritten_pool_memory_in_graph) {
  cudaStream_t stream = create_stream();
  float *in = nullptr, *out = get_output();
  CHECK(cudaMallocAsync(&in, kElementCount * sizeof(float), stream));  // @allocated
  CHECK(cudaMemsetAsync(in, 0, kWrittenCount * sizeof(float), stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  add_one<<<8, 128, 0, stream>>>(in, out, kUnwrittenIndex);  // @captured
  print_expected_fault_at(in, kElementCount, kUnwrittenIndex);
  CHECK(cudaGraphLaunch(instantiate_graph(end_capture(stream)), stream));  // @launched
  wait_for_device();
}

// expect uninitialized-read kernel=accumulate_shared space=shared optional=allocated
CASE(unwritten_shared_memory) {
  print_expected_offset(kElementCount * sizeof(int), kUnwrittenIndex * sizeof(int));
  accumulate_shared<<<8, 128>>>(get_output<int>(), kUnwrittenIndex);  // @launched
  wait_for_device();
}
