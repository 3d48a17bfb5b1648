// Features of device code that a rewritten kernel must preserve.
#include <cassert>

#include "kernels.cuh"

constexpr int kBlockCount = kCount / 256;

static __constant__ unsigned constant_salts[4];
static __device__ unsigned device_salts[4];
static __device__ unsigned launch_count;

static __global__ void mix_variables(unsigned* values) {
  const int i = get_thread_index();
  values[i] = values[i] * 31 + constant_salts[i % 4] + constant_salts[1] + 7 * device_salts[i % 4];
  if (i == 0) ++launch_count;
}

// Sets the variables before each call of `launch`, and prints the results.
template <typename Launch>
static void run_with_changing_variables(unsigned* values, cudaStream_t stream, Launch launch) {
  for (unsigned round = 1; round <= 4; ++round) {
    const unsigned salts[] = {round, round * 3, round * 5, round * 7};
    CHECK(cudaMemcpyToSymbolAsync(constant_salts, salts, sizeof salts, 0, cudaMemcpyHostToDevice, stream));
    CHECK(cudaMemcpyToSymbolAsync(device_salts, salts, sizeof salts, 0, cudaMemcpyHostToDevice, stream));
    launch();
  }
  print_buffer_digest(values);
  unsigned count = 0;
  CHECK(cudaMemcpyFromSymbol(&count, launch_count, sizeof count));
  std::printf("%u launches\n", count);
}

// expect nothing
CASE(variables_change_between_launches) {
  unsigned* values = allocate_zeros();
  cudaStream_t stream = create_stream();
  run_with_changing_variables(values, stream, [&] { mix_variables<<<kBlockCount, 256, 0, stream>>>(values); });
}

// expect nothing
CASE(variables_change_between_replays) {
  unsigned* values = allocate_zeros();
  cudaStream_t stream = create_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  mix_variables<<<kBlockCount, 256, 0, stream>>>(values);
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  run_with_changing_variables(values, stream, [&] { CHECK(cudaGraphLaunch(graph, stream)); });
}

// expect nothing
CASE(constant_changes_inside_graph) {
  unsigned* values = allocate_zeros();
  cudaStream_t stream = create_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (unsigned salt = 1; salt <= 3; ++salt) {
    launch_mix(stream, values, salt);
    CHECK(cudaMemcpyToSymbolAsync(constant_salts, values, sizeof constant_salts, 0, cudaMemcpyDeviceToDevice, stream));
    mix_variables<<<kBlockCount, 256, 0, stream>>>(values);
  }
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  for (int i = 0; i < 3; ++i) CHECK(cudaGraphLaunch(graph, stream));
  print_buffer_digest(values);
}

// Runs `kernel` twice on a buffer of distinct values.
static void run_and_print_digest(void (*kernel)(unsigned*)) {
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, 1);
  for (int i = 0; i < 2; ++i) kernel<<<kBlockCount, 256>>>(values);
  print_buffer_digest(values);
}

static __global__ void print_value(unsigned* values) {
  const int i = get_thread_index();
  if (i == kFaultingThread) printf("%s %d is %u, %.1f\n", "value", i, values[i], values[i] * 0.5);
  values[i] += 3;
}

// expect nothing
CASE(device_printf) { run_and_print_digest(print_value); }

static __global__ void assert_nonzero(unsigned* values) {
  assert(values[get_thread_index()] != 0);
  values[get_thread_index()] *= 3;
}

// expect nothing
CASE(passing_assertion) { run_and_print_digest(assert_nonzero); }

static __global__ void sum_on_heap(unsigned* values) {
  const int i = get_thread_index(), count = 3 + i % 11;
  if (i >= 256) return;
  auto* volatile terms = static_cast<unsigned*>(malloc(count * sizeof(unsigned)));
  for (int term = 0; term < count; ++term) terms[term] = values[i] * term;
  for (int term = 0; term < count; ++term) values[i] += terms[term];
  free(terms);
}

// expect nothing
CASE(device_heap) { run_and_print_digest(sum_on_heap); }

namespace {
struct Operation {
  __device__ virtual void apply(unsigned* value) const { *value += operand; }
  unsigned operand = 5;
};
struct Multiplication : Operation {
  __device__ void apply(unsigned* value) const override { *value *= operand; }
};
}  // namespace

static __global__ void call_virtual_function(unsigned* values) {
  const Operation addition;
  const Multiplication multiplication;
  const Operation* volatile operation = get_thread_index() % 3 ? &addition : &multiplication;
  operation->apply(values + get_thread_index());
}

// expect nothing
CASE(virtual_functions) { run_and_print_digest(call_virtual_function); }

static __device__ __noinline__ void square_value(unsigned* value) { *value *= *value; }
static __device__ __noinline__ void invert_value(unsigned* value) { *value = ~*value; }
static __device__ void (*function_table[])(unsigned*) = {square_value, invert_value};

static __global__ void call_through_table(unsigned* values) {
  function_table[get_thread_index() % 3 % 2](values + get_thread_index());
}

// expect nothing
CASE(function_pointers) { run_and_print_digest(call_through_table); }

static __global__ void branch_through_table(unsigned* values) {
  volatile unsigned& value = values[get_thread_index()];
  // clang-format off
  switch (value % 12) {
    case 0: value = value * 3; break;
    case 1: value = value / 7; break;
    case 2: value = __brev(value); break;
    case 3: value = __popc(value); [[fallthrough]];
    case 4: value = value ^ 0x55; break;
    case 5: value = __clz(value) + value; break;
    case 6: atomicAdd(values + get_thread_index(), 9); break;
    case 7: value = value % 1001; break;
    case 8: value = value << 3 | value >> 9; break;
    case 9: value = value * value; break;
    case 10: return;
    case 11: value = blockIdx.x; break;
  }
  // clang-format on
  value = value + 1;
}

// expect nothing
CASE(jump_table) { run_and_print_digest(branch_through_table); }

// Each call reads its caller's frame.
static __device__ __noinline__ unsigned sum_recursively(const unsigned* parent_terms, unsigned depth) {
  if (depth == 0) return parent_terms[threadIdx.x % 2];
  const unsigned terms[] = {parent_terms[0] + depth, parent_terms[0] * 3};
  return sum_recursively(terms, depth - 1) * 7 + sum_recursively(terms, depth / 3);
}
static __global__ void recurse(unsigned* values) {
  const unsigned terms[] = {values[get_thread_index()], 1};
  values[get_thread_index()] = sum_recursively(terms, threadIdx.x % 6);
}

// expect nothing
CASE(recursion) { run_and_print_digest(recurse); }

static __global__ void shuffle_after_divergence(unsigned* values) {
  volatile unsigned* value = values + get_thread_index();
  for (unsigned i = 0; i < threadIdx.x % 5; ++i) *value = *value * 3 + i;
  if (threadIdx.x % 3 == 0) *value = *value ^ 0xff;
  const bool is_odd = *value & 1;
  const unsigned odd_lanes = __ballot_sync(~0U, is_odd);
  if (is_odd) *value = __shfl_sync(odd_lanes, *value, __ffs(odd_lanes) - 1) + threadIdx.x;
  *value = __shfl_sync(~0U, *value, threadIdx.x + 1);
}

// expect nothing
CASE(divergence_before_shuffle) { run_and_print_digest(shuffle_after_divergence); }

// The last threads' source ranges extend past the buffer, but their source size excludes those bytes.
static __global__ void copy_with_zero_fill([[maybe_unused]] unsigned* values) {
#if __CUDA_ARCH__ >= 800
  __shared__ uint4 tile[256];
  if (blockIdx.x != 0) return;
  const unsigned destination = __cvta_generic_to_shared(&tile[threadIdx.x]);
  const unsigned* source = values + kCount - 512 + 4 * threadIdx.x;
  const unsigned source_size = threadIdx.x < 128 ? 16 : 0;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source), "r"(source_size));
  asm volatile("cp.async.wait_all;" ::: "memory");
  values[threadIdx.x] += tile[threadIdx.x].w;
#endif
}

// expect nothing
CASE(asynchronous_copy_with_zero_fill) { run_and_print_digest(copy_with_zero_fill); }

#if __CUDA_ARCH_LIST__ >= 900
static __global__ __cluster_dims__(2) void read_peer_shared_memory(unsigned* values) {
  __shared__ unsigned tile[256];
  tile[threadIdx.x] = values[get_thread_index()];
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  values[get_thread_index()] += static_cast<unsigned*>(__cluster_map_shared_rank(tile, ~blockIdx.x % 2))[threadIdx.x];
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}
#endif

// expect nothing
CASE(distributed_shared_memory) {
#if __CUDA_ARCH_LIST__ >= 900
  run_and_print_digest(read_peer_shared_memory);
#else
  skip_case("the target has no clusters");
#endif
}
