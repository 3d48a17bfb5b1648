// Allocations, pools and pointer queries. As on a GPU, an overrun is silent up to the end of its 2 MiB page.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "fakes/driver/driver.h"

using namespace cuwarden::fake;
using Kind = Memory::Kind;

namespace {

bool is_charged(Kind kind) { return kind == Kind::device || kind == Kind::pool; }
bool is_host(Kind kind) { return kind == Kind::pinned || kind == Kind::registered; }

// Under FAKE_SHARED_MEMORY=DIR, each process keeps its count of used bytes in a file there, and all share one GPU.
size_t get_free_bytes(int device) {
  size_t used_bytes = get_driver().used_bytes[device];
  if (const char* directory = std::getenv("FAKE_SHARED_MEMORY")) {
    const std::filesystem::path own_path = std::filesystem::path(directory) / std::to_string(getpid());
    static const int own_file = open(own_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    throw_unless(pwrite(own_file, &used_bytes, sizeof used_bytes, 0) > 0);
    for (const auto& entry : std::filesystem::directory_iterator(directory)) {
      size_t bytes = 0;
      std::ifstream(entry.path()).read(reinterpret_cast<char*>(&bytes), sizeof bytes);
      if (entry.path() != own_path) used_bytes += bytes;
    }
  }
  return Gpu::get_total_memory() - std::min(used_bytes, Gpu::get_total_memory());
}

// FAKE_FIRST_ADDRESS maps the first buffer at the address that it has in a recorded dump.
CUdeviceptr allocate_memory(Context& context, Kind kind, size_t size) {
  throw_unless(size > 0);
  if (is_charged(kind)) charge_device_memory(context.device, size);
  const size_t accessible_size = (size + kPageSize - 1) / kPageSize * kPageSize;
  void* address_hint = is_charged(kind) ? reinterpret_cast<void*>(get_setting("FAKE_FIRST_ADDRESS", 0)) : nullptr;
  void* start = mmap(address_hint, accessible_size, PROT_READ | PROT_WRITE,
                     (kind == Kind::pinned ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  throw_unless(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  void* gpu_view = kind == Kind::pinned ? mremap(start, 0, accessible_size, MREMAP_MAYMOVE) : nullptr;
  add_memory(
      reinterpret_cast<CUdeviceptr>(start),
      {.kind = kind, .size = size, .accessible_size = accessible_size, .context = &context, .gpu_view = gpu_view});
  return reinterpret_cast<CUdeviceptr>(start);
}

CUresult allocate_synchronously(void* result, Kind kind, size_t size, const char* name = __builtin_FUNCTION()) {
  return run_in_context(
      [&](Context& context) {
        reject_during_capture();
        *static_cast<CUdeviceptr*>(result) = allocate_memory(context, kind, size);
      },
      name);
}

void release_memory(CUdeviceptr address) {
  const auto entry = get_driver().memory.extract(address);
  if (!entry) return;
  const Memory& memory = entry.mapped();
  if (is_charged(memory.kind)) get_driver().used_bytes[memory.context->device] -= memory.size;
  if (memory.gpu_view != nullptr) munmap(memory.gpu_view, memory.accessible_size);
  if (memory.kind != Kind::registered) munmap(reinterpret_cast<void*>(address), memory.accessible_size);
}

void require_allocation_start(CUdeviceptr address, const std::set<Kind>& kinds) {
  throw_unless(get_driver().memory.contains(address) && kinds.contains(get_driver().memory[address].kind));
}

CUresult free_synchronously(CUdeviceptr address, const std::set<Kind>& kinds, const char* name = __builtin_FUNCTION()) {
  return run_in_context(
      [&](Context& context) {
        if (address == 0) return;
        reject_during_capture();
        require_allocation_start(address, kinds);
        wait_for_context(context);
        release_memory(address);
      },
      name);
}

void read_pointer_attribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const auto* entry = find_memory(address);
  const Memory memory = entry != nullptr ? entry->second : Memory{};
  const auto write_value = [&]<typename Value>(Value result) {
    *static_cast<Value*>(value) = entry ? result : Value{};
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: write_value(memory.kind == Kind::mapped ? nullptr : memory.context); break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      write_value(is_host(memory.kind) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: write_value(address); break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      write_value(is_host(memory.kind) || memory.kind == Kind::managed ? address : 0);
      break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: write_value(memory.id); break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: write_value(memory.kind == Kind::managed ? 1 : 0); break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: write_value(memory.kind == Kind::device ? 1 : 0); break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: write_value(entry != nullptr ? memory.context->device : 0); break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: write_value(entry != nullptr ? entry->first : 0); break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      write_value(memory.kind == Kind::pool ? &get_gpu(memory.context->device) : nullptr);
      break;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS: {
      const Context& context = get_current_context();
      const bool is_reachable =
          memory.kind != Kind::device || memory.context == &context || context.peers.contains(memory.context);
      write_value(is_reachable && memory.accessible_size != 0 ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE
                                                              : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE);
      break;
    }
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: write_value(memory.size); break;
    default: throw CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

namespace cuwarden::fake {

std::pair<const CUdeviceptr, Memory>* find_memory(CUdeviceptr address) {
  auto entry = get_driver().memory.upper_bound(address);
  if (entry == get_driver().memory.begin()) return nullptr;
  --entry;
  return address - entry->first < std::max(entry->second.size, entry->second.accessible_size) ? &*entry : nullptr;
}

void add_memory(CUdeviceptr address, Memory memory) {
  static uint64_t count = 0;
  memory.id = ++count;
  get_driver().memory[address] = memory;
}

void charge_device_memory(int device, size_t bytes) {
  throw_unless(bytes <= get_free_bytes(device), CUDA_ERROR_OUT_OF_MEMORY);
  get_driver().used_bytes[device] += bytes;
  get_free_bytes(device);
}

// Pools and virtual memory belong to the device, and outlive a context.
void free_context_memory(Context& context) {
  for (const auto& [address, memory] : std::map(get_driver().memory)) {
    if (memory.context == &context && memory.kind != Kind::mapped && memory.kind != Kind::pool) release_memory(address);
  }
}

void* find_gpu_view(CUdeviceptr address) {
  const auto* entry = find_memory(address);
  if (entry == nullptr || entry->second.gpu_view == nullptr) return reinterpret_cast<void*>(address);
  return static_cast<char*>(entry->second.gpu_view) + (address - entry->first);
}

void* Launch::get_gpu_view(void* address) const {
  const std::lock_guard guard(get_driver().lock);
  return find_gpu_view(reinterpret_cast<CUdeviceptr>(address));
}

bool Launch::can_access(const void* address, size_t bytes) const {
  const std::lock_guard guard(get_driver().lock);
  const auto start = reinterpret_cast<CUdeviceptr>(address);
  for (CUdeviceptr cursor = start; cursor < start + bytes;) {
    const auto* entry = find_memory(cursor);
    if (entry == nullptr || entry->second.accessible_size == 0) return false;
    Context* owner = entry->second.context;
    if (entry->second.kind == Kind::device && owner != context && !context->peers.contains(owner)) return false;
    cursor = entry->first + entry->second.accessible_size;
  }
  return true;
}

}  // namespace cuwarden::fake

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) { return allocate_synchronously(address, Kind::device, size); }
CUresult cuMemAllocHost(void** address, size_t size) { return allocate_synchronously(address, Kind::pinned, size); }
CUresult cuMemHostAlloc(void** address, size_t size, unsigned /*flags*/) {
  return allocate_synchronously(address, Kind::pinned, size);
}
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned /*flags*/) {
  return allocate_synchronously(address, Kind::managed, size);
}

CUresult cuStreamAttachMemAsync(CUstream /*stream*/, CUdeviceptr address, size_t size, unsigned /*flags*/) {
  return run_entry_point([&] {
    require_allocation_start(address, {Kind::managed});
    throw_unless(size == 0 || size == get_driver().memory[address].size);
  });
}

CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned /*element*/) {
  *pitch = (width + 511) / 512 * 512;
  return allocate_synchronously(address, Kind::device, *pitch * height);
}

CUresult cuMemFree(CUdeviceptr address) {
  return free_synchronously(address, {Kind::device, Kind::pool, Kind::managed});
}
CUresult cuMemFreeHost(void* address) {
  return free_synchronously(reinterpret_cast<CUdeviceptr>(address), {Kind::pinned});
}
CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return free_synchronously(address, {Kind::imported}); }
CUresult cuMemHostUnregister(void* address) {
  return free_synchronously(reinterpret_cast<CUdeviceptr>(address), {Kind::registered});
}

CUresult cuMemHostRegister(void* address, size_t size, unsigned /*flags*/) {
  return run_in_context([&](Context& context) {
    add_memory(reinterpret_cast<CUdeviceptr>(address), {Kind::registered, size, size, &context});
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned /*flags*/) {
  return cuPointerGetAttribute(address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, reinterpret_cast<CUdeviceptr>(host));
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t size, CUstream handle) {
  return run_entry_point([&] {
    Stream& stream = find_stream(handle);
    *address = allocate_memory(*stream.context, Kind::pool, size);
    submit_node(stream, {CU_GRAPH_NODE_TYPE_MEM_ALLOC});
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool /*pool*/, CUstream stream) {
  return cuMemAllocAsync(address, size, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return run_entry_point([&] {
    Stream& stream = find_stream(handle);
    require_allocation_start(address, {Kind::device, Kind::pool});
    Node node{CU_GRAPH_NODE_TYPE_MEM_FREE};
    if (!stream.capture) {
      node.work.run = [address] {
        const std::lock_guard guard(get_driver().lock);
        release_memory(address);
      };
    }
    submit_node(stream, node);
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return run_entry_point([&] { *pool = reinterpret_cast<CUmemoryPool>(const_cast<Gpu*>(&get_gpu(device))); });
}
CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) { return cuDeviceGetDefaultMemPool(pool, device); }
CUresult cuMemPoolTrimTo(CUmemoryPool /*pool*/, size_t /*keep*/) {
  return run_entry_point([] {});
}

CUresult cuMemPoolSetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute /*attribute*/, void* /*value*/) {
  return run_entry_point([] {});
}

// Only the bytes in use are modeled. The other statistics read 0.
CUresult cuMemPoolGetAttribute(CUmemoryPool /*pool*/, CUmemPool_attribute attribute, void* value) {
  return run_entry_point([&] {
    auto& bytes = *static_cast<cuuint64_t*>(value) = 0;
    for (const auto& [address, memory] : get_driver().memory) {
      if (memory.kind == Kind::pool && attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT) bytes += memory.size;
    }
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return run_in_context([&](Context& context) {
    set_output(free, get_free_bytes(context.device));
    set_output(total, Gpu::get_total_memory());
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr address) {
  return run_entry_point([&] {
    const auto* entry = find_memory(address);
    throw_unless(entry != nullptr, CUDA_ERROR_NOT_FOUND);
    set_output(start, entry->first);
    set_output(size, entry->second.size);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return run_entry_point([&] {
    throw_unless(find_memory(address) != nullptr);
    read_pointer_attribute(value, attribute, address);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  return run_entry_point([&] {
    for (unsigned i = 0; i < count; ++i) read_pointer_attribute(values[i], attributes[i], address);
  });
}

CUresult cuPointerSetAttribute(const void* /*value*/, CUpointer_attribute /*attribute*/, CUdeviceptr address) {
  return run_entry_point([&] {
    throw_unless(find_memory(address) != nullptr);
    throw_unless(find_memory(address)->second.kind != Kind::mapped, CUDA_ERROR_NOT_SUPPORTED);
  });
}
