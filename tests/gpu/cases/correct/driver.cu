// The driver API, with no runtime. This file is also linked into a program whose RPATH names the driver's directory.
#include <cstdio>

#include "driver_api.h"

static void gather_and_print(CUfunction gather, CUdeviceptr in) {
  unsigned host[1024];
  CUdeviceptr out = 0;
  CHECK(cuMemAlloc(&out, sizeof host));
  CHECK(cuMemsetD32(in, 5, 1024));
  unsigned long long packed[] = {in, out, 3};
  size_t bytes = sizeof packed;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  CHECK(cuLaunchKernel(gather, 8, 1, 1, 128, 1, 1, 0, nullptr, nullptr, extra));
  CHECK(cuMemcpyDtoH(host, out, sizeof host));
  print_digest(host, sizeof host);
}

static void use_driver() {
  CUfunction gather = start_driver();
  CUdeviceptr in = 0;
  CHECK(cuMemAlloc(&in, 5000));
  gather_and_print(gather, in);
  CUdeviceptr start = 0;
  size_t size = 0;
  CHECK(cuMemGetAddressRange(&start, &size, in + 100));
  printf("the range starts %llu before and has %zu bytes\n", in + 100 - start, size);
  CHECK(cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, in + 100));
  CHECK(cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, in + 100));
  printf("the attributes are %llu and %zu\n", in + 100 - start, size);
  const unsigned enabled = 1;
  CHECK(cuPointerSetAttribute(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, in));
  CHECK(cuMemFree(in));
}

#ifdef WITH_RPATH
// expect nothing optional=silence
CASE(driver_by_rpath) { use_driver(); }
#else
// expect nothing
CASE(driver_api) { use_driver(); }

// expect nothing
CASE(virtual_memory) {
  CUfunction gather = start_driver();
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  size_t page = 0;
  CUdeviceptr base = 0;
  CHECK(cuMemGetAllocationGranularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  CHECK(cuMemAddressReserve(&base, 2 * page, 0, 0, 0));
  for (CUdeviceptr address : {base, base + page}) {
    CUmemGenericAllocationHandle handle = 0;
    CHECK(cuMemCreate(&handle, page, &properties, 0));
    CHECK(cuMemMap(address, page, 0, handle, 0));
    CHECK(cuMemRelease(handle));
  }
  CHECK(cuMemSetAccess(base, 2 * page, &access, 1));
  gather_and_print(gather, base + page - 2048);
  CHECK(cuMemUnmap(base, 2 * page));
  CHECK(cuMemAddressFree(base, 2 * page));
}
#endif
