// Launches that the driver rejects, with no work lost.
#include "kernels.cuh"

// expect nothing
CASE(launch_retried_with_smaller_block) {
  unsigned* values = allocate_zeros();
  for (unsigned salt = 0; salt < 3; ++salt) {
    for (int block_size = 4096; block_size > 0; block_size /= 2) {
      mix_values<<<kCount / block_size, block_size>>>(values, salt);
      if (cudaGetLastError() == cudaSuccess) break;
    }
  }
  print_buffer_digest(values);
}

// expect nothing
CASE(launch_of_empty_grid) {
  unsigned* values = allocate_zeros();
  for (int block_count : {4, 0}) mix_values<<<block_count, 256>>>(values, block_count);
  cudaGetLastError();
  print_buffer_digest(values);
}
