// An assertion is reported at its own line, wherever the compiler puts its code.
// every case: block=6 thread=9
#include <cassert>

#include "kernels.cuh"

static __device__ __forceinline__ void check_index(int index, int forbidden_index) {
  assert(index != forbidden_index);  // @assert_at_end
}
static __global__ void assert_at_end(int forbidden_index) {
  const int index = get_thread_index();
  check_index(index, forbidden_index);
}

struct CheckedSpan {
  const float* data;
  int size;

  __device__ float operator[](int index) const {
    assert(index < size);  // @assert_in_member
    return data[index];
  }
};
static __global__ void assert_in_member(CheckedSpan input, float* output, int index) {
  output[get_thread_index()] = input[threadIdx.x] + input[select_index(index)];
}

static __device__ float load_checked(const float* input, int index, int size) {
  assert(index >= 0 && index < size);  // @assert_in_loop
  return input[index];
}
static __global__ void assert_in_loop(const float* input, float* output, int size, int step_count) {
  float sum = 0;
  for (int step = 0; step < step_count; ++step) sum += load_checked(input, select_index(size - 2) + step, size);
  output[get_thread_index()] = sum;
}

static __device__ __noinline__ int check_and_double(int index, int forbidden_index) {
  assert(index != forbidden_index);  // @assert_in_call
  return 2 * index;
}
static __global__ void assert_in_call(int* output, int forbidden_index) {
  output[get_thread_index()] = check_and_double(get_thread_index(), forbidden_index);
}

// expect assert kernel=assert_at_end message=forbidden_index
CASE(assert_inlined_at_end) {
  wait_for_device();
  print_expected_fault();
  assert_at_end<<<8, 128>>>(kFaultingThread);  // @launched
  wait_for_device();
}

// expect assert kernel=assert_in_member
CASE(assert_inlined_member) {
  float* input = NEW(float, kCount);
  print_expected_fault();
  assert_in_member<<<8, 128>>>({input, kCount}, get_output(), kCount);  // @launched
  wait_for_device();
}

// expect assert kernel=assert_in_loop
CASE(assert_inlined_in_loop) {
  float* input = NEW(float, kCount);
  print_expected_fault();
  assert_in_loop<<<8, 128>>>(input, get_output(), kCount, 8);  // @launched
  wait_for_device();
}

// expect assert kernel=assert_in_call
CASE(assert_in_called_function) {
  int* output = get_output<int>();
  print_expected_fault();
  assert_in_call<<<8, 128>>>(output, kFaultingThread);  // @launched
  wait_for_device();
}
