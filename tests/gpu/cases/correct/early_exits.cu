// Conditional exits between block barriers, which --guard moves into trampolines.
#include <initializer_list>

#include "exit_kernels.cuh"

// Each round's exit splits a warp.
// expect nothing
CASE(exit_before_barrier_in_bounds) {
  for (const auto kernel : {store_and_exit<1>, store_and_exit<6>}) {
    unsigned* out = allocate_zeros();
    kernel<<<8, 128>>>(out, kCount - 1, 70, 13);
    print_buffer_digest(out);
  }
}
