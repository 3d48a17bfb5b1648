// Built with -G, so accesses are generic and pointers pass through the stack and through calls.
#include "kernels.cuh"

// expect out-of-bounds kernel=store_at block=6 thread=9 access=write width=4
CASE(store_past_in_debug_build) {
  int* out = NEW(int, 101);  // @allocated
  print_expected_fault_at(out, 101, 101);
  store_at<<<8, 128>>>(out, 101, 1);  // @launched
  wait_for_device();
}
