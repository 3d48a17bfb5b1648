// A closed-source library, with the runtime as a shared library.
#include <cublas_v2.h>

#include "kernels.cuh"

static __global__ void fill_sequence(float* values, int count) {
  if (get_thread_index() < count) values[get_thread_index()] = get_thread_index() % 7;
}

// expect nothing
CASE(shared_runtime) {
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, 1);
  print_buffer_digest(values);
}

// expect nothing
CASE(cublas_odd_shapes) {
  cublasHandle_t blas;
  CHECK(cublasCreate(&blas));
  const float one = 1, zero = 0;
  for (int n : {1, 33, 127, 256}) {
    float* in = NEW(float, n* n);
    auto* out = reinterpret_cast<float*>(allocate_zeros());
    fill_sequence<<<n, n>>>(in, n * n);
    CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, n, n, n, &one, in, n, in, n, &zero, out, n));
    print_buffer_digest(out);
    CHECK(cudaFree(in));
  }
  CHECK(cublasDestroy(blas));
}
