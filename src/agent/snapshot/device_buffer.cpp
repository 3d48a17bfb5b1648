#include "agent/snapshot/device_buffer.h"

#include "agent/snapshot/snapshot_error.h"

namespace cuwarden::agent {
namespace {

constexpr uint64_t kFreeMemoryDivisor = 16;  // this fraction of the GPU stays free, for other processes and the driver

}  // namespace

DeviceBuffer::DeviceBuffer(const Context& context, uint64_t bytes) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, context.device}};
  size_t page = 0, available = 0, total = 0;
  check_cuda_result(DRIVER(cuMemGetAllocationGranularity)(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  check_cuda_result(DRIVER(cuMemGetInfo)(&available, &total));
  memory_.size = (bytes / page + 1) * page;
  throw_if(memory_.size + total / kFreeMemoryDivisor > available, SkipReason::insufficient_memory);

  CUmemGenericAllocationHandle physical = 0;
  check_cuda_result(DRIVER(cuMemAddressReserve)(&memory_.address, memory_.size, 0, 0, 0));
  check_cuda_result(DRIVER(cuMemCreate)(&physical, memory_.size, &properties, 0));
  memory_.mapped = DRIVER(cuMemMap)(memory_.address, memory_.size, 0, physical, 0) == CUDA_SUCCESS;
  DRIVER(cuMemRelease)(physical);
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check_cuda_result(DRIVER(cuMemSetAccess)(memory_.address, memory_.size, &access, 1));
}

DeviceBuffer::Memory::~Memory() {
  if (mapped) DRIVER(cuMemUnmap)(address, size);
  if (address != 0) DRIVER(cuMemAddressFree)(address, size);
}

}  // namespace cuwarden::agent
