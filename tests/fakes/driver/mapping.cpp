// Memory that can appear at several addresses or in several processes: the virtual-memory calls, and IPC.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct PhysicalAllocation {
  char* bytes = nullptr;
  size_t size = 0;
  int device = -1;          // -1 for imported or host memory, which is not counted
  int file = -1;            // kept only if it may be exported
  int reference_count = 1;  // the handle, and each mapping
  CUmemAllocationProp properties{};
};

struct IpcHandle {
  pid_t process;
  int file;
  size_t size;
  size_t accessible_size;
};

char* to_pointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }
PhysicalAllocation& get_physical_allocation(CUmemGenericAllocationHandle handle) {
  return *reinterpret_cast<PhysicalAllocation*>(handle);
}

char* map_pages(void* address, size_t size, int protection, int flags, int file = -1) {
  void* start = mmap(address, size, protection, flags | (address != nullptr ? MAP_FIXED : 0), file, 0);
  throw_unless(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<char*>(start);
}

int create_memory_file(size_t size) {
  const int file = memfd_create("fake-gpu", MFD_CLOEXEC);
  throw_unless(ftruncate(file, static_cast<off_t>(size)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  return file;
}

void release_reference(PhysicalAllocation& memory) {
  if (--memory.reference_count > 0) return;
  munmap(memory.bytes, memory.size);
  if (memory.file >= 0) close(memory.file);
  get_driver().used_bytes[memory.device] -= memory.size;
  if (memory.device >= 0) charge_device_memory(memory.device, 0);  // publishes the new count
}

// The range must consist of complete mappings.
void for_each_mapping(CUdeviceptr start, size_t size, const std::function<void(CUdeviceptr, Memory&)>& visit) {
  for (CUdeviceptr cursor = start; cursor < start + size;) {
    throw_unless(get_driver().memory.contains(cursor));
    Memory& memory = get_driver().memory[cursor];
    throw_unless(memory.kind == Memory::Kind::mapped && cursor + memory.size <= start + size);
    visit(std::exchange(cursor, cursor + memory.size), memory);
  }
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return run_entry_point([&] { *bytes = kPageSize; });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr /*address_hint*/,
                             unsigned long long /*flags*/) {
  return run_entry_point([&] {
    throw_unless(size > 0 && size % kPageSize == 0);
    alignment = std::max(alignment, kPageSize);
    char* start = map_pages(nullptr, size + alignment, PROT_NONE, kReserved);
    const size_t padding = -reinterpret_cast<uintptr_t>(start) % alignment;
    munmap(start, padding);
    munmap(start + padding + size, alignment - padding);
    *address = reinterpret_cast<CUdeviceptr>(start + padding);
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return run_entry_point([&] {
    throw_unless(get_driver().memory.lower_bound(address) == get_driver().memory.lower_bound(address + size));
    munmap(to_pointer(address), size);
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                     unsigned long long /*flags*/) {
  return run_entry_point([&] {
    throw_unless(size > 0 && size % kPageSize == 0);
    const bool on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    throw_unless(!on_host || get_setting("FAKE_HOST_VMM", 1) != 0, CUDA_ERROR_NOT_SUPPORTED);
    if (!on_host) charge_device_memory(properties->location.id, size);
    int file = create_memory_file(size);
    char* bytes = map_pages(nullptr, size, kReadWrite, MAP_SHARED, file);
    if (properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_NONE) close(std::exchange(file, -1));
    *handle = reinterpret_cast<uintptr_t>(
        new PhysicalAllocation{bytes, size, on_host ? -1 : properties->location.id, file, 1, *properties});
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  return run_entry_point([&] { *properties = get_physical_allocation(handle).properties; });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return run_entry_point([&] { release_reference(get_physical_allocation(handle)); });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return run_entry_point([&] {
    const auto* entry = find_memory(reinterpret_cast<CUdeviceptr>(address));
    throw_unless(entry != nullptr && entry->second.physical != 0);
    *handle = entry->second.physical;
    ++get_physical_allocation(*handle).reference_count;
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  return run_entry_point([&] {
    throw_unless(offset == 0 && size == get_physical_allocation(handle).size, CUDA_ERROR_NOT_SUPPORTED);
    throw_unless(address % kPageSize == 0 && find_memory(address) == nullptr &&
                 find_memory(address + size - 1) == nullptr);
    throw_unless(mremap(get_physical_allocation(handle).bytes, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED,
                        to_pointer(address)) != MAP_FAILED);
    ++get_physical_allocation(handle).reference_count;
    // It is inaccessible until cuMemSetAccess.
    add_memory(address, {Memory::Kind::mapped, size, 0, &get_current_context(), 0, handle});
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access, size_t /*count*/) {
  return run_entry_point([&] {
    for_each_mapping(address, size, [&](CUdeviceptr, Memory& memory) {
      memory.accessible_size = access->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE ? 0 : memory.size;
    });
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* /*location*/, CUdeviceptr address) {
  return run_entry_point([&] {
    const auto* entry = find_memory(address);
    throw_unless(entry != nullptr && entry->second.kind == Memory::Kind::mapped);
    *flags = entry->second.accessible_size != 0 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return run_entry_point([&] {
    for_each_mapping(address, size, [](CUdeviceptr start, Memory& memory) {
      map_pages(to_pointer(start), memory.size, PROT_NONE, kReserved);
      release_reference(get_physical_allocation(memory.physical));
      get_driver().memory.erase(start);
    });
  });
}

CUresult cuMemExportToShareableHandle(void* file, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType /*type*/, unsigned long long /*flags*/) {
  return run_entry_point([&] {
    throw_unless(get_physical_allocation(handle).file >= 0);
    *static_cast<int*>(file) = fcntl(get_physical_allocation(handle).file, F_DUPFD_CLOEXEC, 0);
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shared,
                                        CUmemAllocationHandleType /*type*/) {
  return run_entry_point([&] {
    const auto file = static_cast<int>(reinterpret_cast<intptr_t>(shared));
    const off_t end = lseek(file, 0, SEEK_END);
    throw_unless(end > 0);
    const auto size = static_cast<size_t>(end);
    *handle = reinterpret_cast<uintptr_t>(
        new PhysicalAllocation{map_pages(nullptr, size, kReadWrite, MAP_SHARED, file), size});
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  static auto& exported = *new std::map<uint64_t, IpcHandle>;
  return run_in_context([&](Context&) {
    const auto* entry = find_memory(address);
    throw_unless(entry != nullptr && entry->second.kind == Memory::Kind::device);
    const auto& [start, memory] = *entry;
    if (!exported.contains(memory.id)) {
      const int file = create_memory_file(memory.accessible_size);
      throw_unless(write(file, to_pointer(start), memory.size) >= 0);
      map_pages(to_pointer(start), memory.accessible_size, kReadWrite, MAP_SHARED, file);
      exported[memory.id] = {getpid(), file, memory.size, memory.accessible_size};
    }
    *handle = {};
    std::memcpy(handle, &exported[memory.id], sizeof(IpcHandle));
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned /*flags*/) {
  return run_in_context([&](Context& context) {
    IpcHandle source{};
    std::memcpy(&source, &handle, sizeof source);
    throw_unless(source.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    const std::string path = "/proc/" + std::to_string(source.process) + "/fd/" + std::to_string(source.file);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    throw_unless(file >= 0, CUDA_ERROR_INVALID_HANDLE);
    *address = reinterpret_cast<CUdeviceptr>(map_pages(nullptr, source.accessible_size, kReadWrite, MAP_SHARED, file));
    close(file);
    add_memory(*address, {Memory::Kind::imported, source.size, source.accessible_size, &context});
  });
}
