// A fault in PTX with no line information, launched through the driver API.
#include "driver_api.h"

// expect out-of-bounds kernel=gather block=6 thread=9 access=read width=4
CASE(driver_api_fault) {
  CUfunction gather = start_driver();
  CUdeviceptr in = 0, out = 0;
  CHECK(cuMemAlloc(&in, kCount * 4));  // @allocated
  CHECK(cuMemAlloc(&out, 4096));
  long long index = kFarIndex;
  void* arguments[] = {&in, &out, &index};
  print_expected_fault_at(reinterpret_cast<float*>(in), kCount, index);
  CHECK(cuLaunchKernel(gather, 8, 1, 1, 128, 1, 1, 0, nullptr, arguments, nullptr));  // @launched
  CHECK(cuCtxSynchronize());
}
