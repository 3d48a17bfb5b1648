// Faults other than a bad global address.
// every case: block=6 thread=9
#include <cassert>

#include "kernels.cuh"

static __global__ void overrun_tile(float* out, long long index) {
  __shared__ float tile[128];
  tile[select_index(index)] = 1;  // @overrun_tile
  __syncthreads();
  out[get_thread_index()] = tile[127 - threadIdx.x];
}

// One line, since any of its instructions may be the one that runs out of stack.
// clang-format off
static __device__ __noinline__ int push_frames(int depth) { volatile int frame[32]; frame[depth % 32] = depth; return depth == 0 ? 0 : push_frames(depth - 1) + frame[depth % 32]; }  // @overflow_stack
// clang-format on

static __global__ void overflow_stack(int* out, int depth) {
  out[get_thread_index()] = push_frames(get_thread_index() == kFaultingThread ? depth : 0);
}

static __global__ void assert_thread_allowed(int forbidden) {
  assert(get_thread_index() != forbidden);  // @assert_thread_allowed
}

static __global__ void trap_thread(int faulting_thread) {
  if (get_thread_index() == faulting_thread) __trap();  // @trap_thread
}

static __global__ void sync_with_invalid_mask(float* out, unsigned mask) {
  if (get_thread_index() == kFaultingThread) __syncwarp(mask);  // @sync_with_invalid_mask
  out[get_thread_index()] = 1;
}

// expect shared-out-of-bounds kernel=overrun_tile access=write width=4
CASE(shared_overrun) {
  float* out = get_output();
  print_expected_fault();
  overrun_tile<<<8, 128>>>(out, 1 << 20);  // @launched
  wait_for_device();
}

// expect stack-overflow kernel=overflow_stack optional=thread
CASE(stack_overflow) {
  int* out = get_output<int>();
  print_expected_fault();
  overflow_stack<<<8, 128>>>(out, 100'000);  // @launched
  wait_for_device();
}

// expect assert kernel=assert_thread_allowed message=forbidden
CASE(failed_assert) {
  wait_for_device();
  print_expected_fault();
  assert_thread_allowed<<<8, 128>>>(kFaultingThread);  // @launched
  wait_for_device();
}

// expect trap kernel=trap_thread
CASE(trap) {
  wait_for_device();
  print_expected_fault();
  trap_thread<<<8, 128>>>(kFaultingThread);  // @launched
  wait_for_device();
}

// expect illegal-instruction kernel=sync_with_invalid_mask optional=thread
CASE(illegal_instruction) {
  float* out = get_output();
  print_expected_fault();
  sync_with_invalid_mask<<<8, 128>>>(out, 1);  // @launched
  wait_for_device();
}
