// Built without -lineinfo.
#include "kernels.cuh"

// expect out-of-bounds kernel=load_at block=6 thread=9 access=read width=4 optional=file,line
CASE(without_lineinfo) {
  float* buffer = NEW(float, kCount);  // @allocated
  print_expected_fault_at(buffer, kCount, kFarIndex);
  load_at<<<8, 128>>>(buffer, get_output(), kFarIndex);  // @launched
  wait_for_device();
}
