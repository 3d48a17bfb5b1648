// For the programs that use only the driver API. In their kernel, thread (9,0,0) of block (6,0,0) reads in[index].
#pragma once

#include <cuda.h>

#include "test_case.h"

inline constexpr const char* kGatherPtx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry gather(.param .u64 in, .param .u64 out, .param .u64 index) {
  .reg .pred %is_faulting;
  .reg .u32 %block, %thread, %value;
  .reg .u64 %from, %to, %offset, %bad;
  ld.param.u64 %from, [in];
  ld.param.u64 %to, [out];
  ld.param.u64 %bad, [index];
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %thread, %block, 128, %thread;
  cvt.u64.u32 %offset, %thread;
  mad.lo.u64 %to, %offset, 4, %to;
  setp.eq.u32 %is_faulting, %thread, 777;
  selp.u64 %offset, %bad, %offset, %is_faulting;
  mad.lo.u64 %from, %offset, 4, %from;
  ld.global.u32 %value, [%from];
  add.u32 %value, %value, %thread;
  st.global.u32 [%to], %value;
  ret;
})";

inline CUfunction start_driver() {
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction gather = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(cuCtxSetCurrent(context));
  CHECK(cuModuleLoadData(&module, kGatherPtx));
  CHECK(cuModuleGetFunction(&gather, module, "gather"));
  return gather;
}
