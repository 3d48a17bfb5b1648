// Device enumeration and attributes.
#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

long get_device_attribute(CUdevice_attribute attribute, const Gpu& gpu) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return get_setting("FAKE_COMPUTE_MAJOR", 9);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return get_setting("FAKE_SMS", 4);
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return gpu.get_pci_bus();
    case CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT: return get_setting("FAKE_WATCHDOG", 0);
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS: return 1;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: return get_setting("FAKE_MPS", 0);
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED: return get_setting("FAKE_VMM_RDMA", 1);
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 227 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 228 << 10;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1'980'000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2'619'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
    default: return 0;
  }
}

}  // namespace

const Gpu& cuwarden::fake::get_gpu(CUdevice device) {
  throw_unless(static_cast<size_t>(device) < get_driver().gpus.size(), CUDA_ERROR_INVALID_DEVICE);
  return get_driver().gpus[device];
}

CUresult cuDeviceGetCount(int* count) {
  return run_entry_point([&] { *count = static_cast<int>(get_driver().gpus.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return run_entry_point([&] {
    get_gpu(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetByPCIBusId(CUdevice* device, const char* pci) {
  return run_entry_point([&] {
    unsigned bus = 0;
    throw_unless(std::sscanf(pci, "%*x:%x:", &bus) == 1);  // NOLINT(bugprone-unchecked-string-to-number-conversion)
    for (*device = 0; get_gpu(*device).get_pci_bus() != static_cast<int>(bus);) ++*device;
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return run_entry_point([&] { std::snprintf(name, size, "%s", get_gpu(device).get_name()); });
}

CUresult cuDeviceGetPCIBusId(char* pci, int size, CUdevice device) {
  return run_entry_point([&] { std::snprintf(pci, size, "0000:%02X:00.0", get_gpu(device).get_pci_bus()); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return run_entry_point([&] {
    std::memcpy(uuid, get_gpu(device).get_uuid_bytes().data(), sizeof *uuid);
    if (get_setting("FAKE_MIG", 0) != 0) uuid->bytes[15] = 0;  // the MIG instance's UUID
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return run_entry_point([&] { *bytes = get_gpu(device).get_total_memory(); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return run_entry_point([&] { *value = static_cast<int>(get_device_attribute(attribute, get_gpu(device))); });
}

CUresult cuDeviceCanAccessPeer(int* can_access, CUdevice device, CUdevice peer) {
  return run_entry_point([&] { *can_access = get_gpu(device).index != get_gpu(peer).index ? 1 : 0; });
}

#undef cuDeviceGetUuid
EXPORT CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return run_entry_point([&] { std::memcpy(uuid, get_gpu(device).get_uuid_bytes().data(), sizeof *uuid); });
}
