// Built into a compressed fatbin.
#include "kernels.cuh"

// expect out-of-bounds kernel=store_at block=6 thread=9 access=write width=4
CASE(write_in_compressed_code) {
  float* buffer = NEW(float, kCount);  // @allocated
  print_expected_fault_at(buffer, kCount, kCount);
  store_at<<<8, 128>>>(buffer, kCount, 1.0F);  // @launched
  wait_for_device();
}
