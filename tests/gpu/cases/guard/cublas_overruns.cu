// Buffers too small for a closed-source library's operation. Its kernel names and threads are unspecified.
#include <cublas_v2.h>

#include "kernels.cuh"

// expect out-of-bounds access=write spread=65536
CASE(cublas_small_result) {
  cublasHandle_t blas;
  CHECK(cublasCreate(&blas));
  const float one = 1, zero = 0;
  float* in = NEW(float, 256 * 256);
  float* out = NEW(float, 256 * 192);  // @allocated
  NEW(float, 256 * 192);
  print_expected_fault_at(out, 256 * 192, 256 * 192);
  constexpr auto kPlain = CUBLAS_OP_N;
  CHECK(cublasSgemm(blas, kPlain, kPlain, 256, 256, 256, &one, in, 256, in, 256, &zero, out, 256));  // @launched
  wait_for_device();
}

// expect out-of-bounds access=read spread=4096
CASE(cublas_wrong_increment) {
  cublasHandle_t blas;
  CHECK(cublasCreate(&blas));
  const float one = 1;
  float* in = NEW(float, 1024);  // @allocated
  float* out = get_output();
  print_expected_fault_at(in, 1024, 1024);
  CHECK(cublasSaxpy(blas, 1024, &one, in, 2, out, 1));  // @launched
  wait_for_device();
}
