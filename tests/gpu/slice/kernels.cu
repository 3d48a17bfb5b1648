// Long kernels of many kinds, for check.py. Prints one line for each: its name, a digest of its results, the seconds
// from its first block's start to its last block's end, and the longest interval in which some block was running.
// The blocks time themselves, so no figure depends on cuwarden's estimates.
#include <algorithm>
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / 32;
constexpr int kSteps = 120'000;  // about 1 ms for a block on a full multiprocessor

struct Span {
  uint64_t begin, end;
};

struct Output {
  Span* spans;
  unsigned* words;
};

__device__ uint64_t read_timer_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ unsigned get_block_index() { return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x; }
__device__ unsigned get_thread_index() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
__device__ float get_seed() { return (get_block_index() % 9973) * 1e-4f + get_thread_index() * 1e-3f; }

// Chaotic, so that any wrong input shows in the result.
__device__ float iterate_map(float x, int steps) {
  x = x - floorf(x);
#pragma unroll 32
  for (int step = 0; step < steps; ++step) x = fmaf(x, -x, 1.9f);
  return x;
}

class Block {
 public:
  __device__ explicit Block(Output out) : out_(out) {
    if (get_thread_index() == 0) out.spans[get_block_index()].begin = read_timer_ns();
  }

  __device__ void store_result(float result) {
    unsigned bits = __float_as_uint(result) * (2 * get_thread_index() + 1);
    for (int distance = 16; distance; distance /= 2) bits += __shfl_xor_sync(~0u, bits, distance);
    if (get_thread_index() % 32 == 0) out_.words[get_block_index() * kWarps + get_thread_index() / 32] += bits;
    __syncthreads();
    if (get_thread_index() == 0) out_.spans[get_block_index()].end = read_timer_ns();
  }

 private:
  Output out_;
};

__constant__ float weights[16];
__device__ float table[1024];
__device__ unsigned totals[64];

__device__ __noinline__ float compute_inner(float x) {
  return iterate_map(x + blockIdx.x * 1e-5f + gridDim.y, kSteps / 2);
}
__device__ __noinline__ float compute_outer(float x) {
  return compute_inner(compute_inner(x) + weights[blockIdx.y % 16]);
}

extern "C" {

__global__ void run_uniform(Output out) {
  Block block(out);
  block.store_result(iterate_map(get_seed(), kSteps));
}

__global__ void assert_block(Output out, unsigned failing_block) {
  Block block(out);
  assert(get_block_index() != failing_block || get_thread_index() != 0);
  block.store_result(iterate_map(get_seed(), kSteps));
}

__global__ void run_tiny_blocks(Output out) {
  Block block(out);
  block.store_result(iterate_map(get_seed(), kSteps / 20));
}

__global__ void use_shared_memory(Output out) {
  __shared__ float first[kThreads];
  extern __shared__ float second[];
  Block block(out);
  first[threadIdx.x] = iterate_map(get_seed(), kSteps / 2);
  __syncthreads();
  second[threadIdx.x] = iterate_map(first[kThreads - 1 - threadIdx.x], kSteps / 2);
  __syncthreads();
  block.store_result(second[(threadIdx.x + 33) % kThreads]);
}

__global__ void use_atomics(Output out) {
  Block block(out);
  const float x = iterate_map(get_seed(), kSteps);
  for (int bin = threadIdx.x; bin < 32; bin += blockDim.x) atomicAdd(&totals[bin], __float_as_uint(x));
  if (threadIdx.x == 0) {
    unsigned observed = totals[40], expected;
    do observed = atomicCAS(&totals[40], expected = observed, max(observed, __float_as_uint(x)));
    while (observed != expected);
  }
  block.store_result(x);
}

__global__ void run_grid_stride(Output out, size_t items) {
  Block block(out);
  float sum = 0;
  for (size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < items; i += size_t{gridDim.x} * blockDim.x) {
    sum += iterate_map(i % 100'003 * 1e-5f, kSteps / 4);
  }
  block.store_result(sum);
}

__global__ void call_device_functions(Output out) {
  Block block(out);
  block.store_result(compute_outer(get_seed()) + static_cast<float>(sin(1e9 * get_seed())));
}

__global__ void read_constant_data(Output out) {
  Block block(out);
  block.store_result(iterate_map(get_seed() + weights[threadIdx.x % 16] * weights[3], kSteps));
}

__global__ void read_device_data(Output out) {
  Block block(out);
  const float x = iterate_map(get_seed() + table[get_block_index() % 1024], kSteps);
  if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1) totals[63] = __float_as_uint(x);
  block.store_result(x);
}

__global__ void run_uneven(Output out) {
  Block block(out);
  block.store_result(iterate_map(get_seed(), (blockIdx.x * 2654435761u >> 8) % (kSteps * 3 / 2)));
}

__global__ void run_growing(Output out) {
  Block block(out);
  block.store_result(iterate_map(get_seed(), 1.5f * kSteps * blockIdx.x / gridDim.x));
}

// Timing the first blocks does not predict the rest.
__global__ void run_empty_then_long(Output out) {
  Block block(out);
  block.store_result(iterate_map(get_seed(), blockIdx.x < gridDim.x / 2 ? 0 : kSteps));
}

__global__ void read_coordinates(Output out) {
  Block block(out);
  block.store_result(iterate_map(get_seed() + blockIdx.y * 0.01f + blockIdx.z * 0.1f + gridDim.z * 0.003f, kSteps));
}

__global__ void increment(int* number) { (*number)++; }
}

void check_result(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
  std::exit(1);
}

template <class T>
std::vector<T> copy_and_free(T* device, size_t count) {
  std::vector<T> host(count);
  check_result(cudaMemcpy(host.data(), device, count * sizeof(T), cudaMemcpyDeviceToHost));
  check_result(cudaFree(device));
  return host;
}

template <class... Arguments>
void measure_kernel(const char* name, void (*kernel)(Output, Arguments...), dim3 grid, dim3 block,
                    Arguments... arguments) {
  const size_t blocks = size_t{grid.x} * grid.y * grid.z;
  Output out;
  check_result(cudaMalloc(&out.spans, blocks * sizeof(Span)));
  check_result(cudaMalloc(&out.words, blocks * kWarps * sizeof(unsigned)));
  check_result(cudaMemset(out.words, 0, blocks * kWarps * sizeof(unsigned)));
  kernel<<<grid, block, kThreads * sizeof(float)>>>(out, arguments...);
  check_result(cudaGetLastError());

  std::vector<unsigned> words = copy_and_free(out.words, blocks * kWarps);
  words.resize(words.size() + std::size(totals));
  check_result(cudaMemcpyFromSymbol(&*(words.end() - std::size(totals)), totals, sizeof totals));
  uint64_t digest = 0;
  for (const unsigned word : words) digest = (digest ^ word) * 0x100000001b3;

  std::vector<Span> spans = copy_and_free(out.spans, blocks);
  std::ranges::sort(spans, {}, &Span::begin);
  Span interval = spans[0];
  uint64_t longest_ns = 0;
  for (const Span& span : spans) {
    interval = span.begin > interval.end ? span : Span{interval.begin, std::max(interval.end, span.end)};
    longest_ns = std::max(longest_ns, interval.end - interval.begin);
  }
  std::printf("%s %016lx %.4f %.4f\n", name, digest, (interval.end - spans[0].begin) * 1e-9, longest_ns * 1e-9);
}

int main(int argc, char** argv) {
  if (argc > 1 && argv[1] == std::string_view("increment")) {
    int* number;
    check_result(cudaMalloc(&number, sizeof(int)));
    increment<<<dim3(65000, 60), 512>>>(number);
    check_result(cudaDeviceSynchronize());
    return 0;
  }

  int multiprocessors, threads;
  check_result(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
  check_result(cudaDeviceGetAttribute(&threads, cudaDevAttrMaxThreadsPerMultiProcessor, 0));
  const unsigned wave = multiprocessors * (threads / kThreads);
  const unsigned blocks = 680 * wave + 7;

  if (argc > 1 && argv[1] == std::string_view("assert")) {
    measure_kernel("asserting", assert_block, dim3(701, 300), kThreads, 701u * 250 + 77);
    return 0;
  }

  std::vector<float> values(std::size(table));
  for (size_t i = 0; i < values.size(); ++i) values[i] = i * 0.37f;
  check_result(cudaMemcpyToSymbol(table, values.data(), sizeof table));
  check_result(cudaMemcpyToSymbol(weights, values.data(), sizeof weights));

  measure_kernel("five_seconds", run_uniform, 5000 * wave, kThreads);
  measure_kernel("tiny_blocks", run_tiny_blocks, blocks * 8, kThreads);
  measure_kernel("shared_memory", use_shared_memory, blocks, kThreads);
  measure_kernel("atomics", use_atomics, blocks, kThreads);
  measure_kernel("grid_stride", run_grid_stride, blocks, kThreads, size_t{blocks} * kThreads * 4 - 1000);
  measure_kernel("device_calls", call_device_functions, dim3(blocks / 20, 20), kThreads);
  measure_kernel("constant_data", read_constant_data, blocks, kThreads);
  check_result(cudaMemcpyToSymbol(weights, &values[100], sizeof weights));
  measure_kernel("changed_constants", read_constant_data, blocks / 2, kThreads);
  measure_kernel("device_data", read_device_data, blocks, kThreads);
  measure_kernel("asserting", assert_block, dim3(61, 53, blocks / 61 / 53), kThreads, ~0u);
  measure_kernel("uneven", run_uneven, blocks * 4 / 3, kThreads);
  measure_kernel("growing", run_growing, blocks * 4 / 3, kThreads);
  measure_kernel("empty_then_long", run_empty_then_long, blocks * 2, kThreads);
  measure_kernel("two_dimensions", read_coordinates, dim3(701, blocks / 701), dim3(16, 16));
  measure_kernel("three_dimensions", read_coordinates, dim3(61, 53, blocks / 61 / 53), dim3(8, 8, 4));
}
