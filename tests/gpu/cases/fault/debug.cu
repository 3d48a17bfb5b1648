// Built with -G.
#include <cassert>

#include "kernels.cuh"

static __device__ __forceinline__ void check_index(int index, int forbidden_index) {
  assert(index != forbidden_index);  // @assert_in_debug_build
}
static __global__ void assert_in_debug_build(int forbidden_index) {
  const int index = get_thread_index();
  check_index(index, forbidden_index);
}

// expect out-of-bounds kernel=load_at block=6 thread=9 access=read width=4
CASE(debug_build) {
  float* buffer = NEW(float, kCount);  // @allocated
  print_expected_fault_at(buffer, kCount, kFarIndex);
  load_at<<<8, 128>>>(buffer, get_output(), kFarIndex);  // @launched
  wait_for_device();
}

// expect assert kernel=assert_in_debug_build block=6 thread=9
CASE(assert_inlined_debug_build) {
  wait_for_device();
  print_expected_fault();
  assert_in_debug_build<<<8, 128>>>(kFaultingThread);  // @launched
  wait_for_device();
}
