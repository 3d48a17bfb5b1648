#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "test_case.h"

// The fake driver, which is used at link time, lacks these functions.
#define FIND_FUNCTION(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_DEFAULT, #name))

// 16 SMs of GPU 0, with one stream.
struct GreenContext {
  GreenContext() {
    CUdevResource all, part;
    CUdevResourceDesc description;
    unsigned group_count = 1;
    CHECK(FIND_FUNCTION(cuDeviceGetDevResource)(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(FIND_FUNCTION(cuDevSmResourceSplitByCount)(&part, &group_count, &all, nullptr, 0, 16));
    CHECK(FIND_FUNCTION(cuDevResourceGenerateDesc)(&description, &part, 1));
    CHECK(cuGreenCtxCreate(&handle, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuCtxFromGreenCtx(&context, handle));
    CHECK(FIND_FUNCTION(cuGreenCtxStreamCreate)(&stream, handle, CU_STREAM_NON_BLOCKING, 0));
  }

  CUgreenCtx handle;
  CUcontext context;
  CUstream stream;
};
