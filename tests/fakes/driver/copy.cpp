// Copies and memsets.
#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

CUdeviceptr to_device_pointer(const void* host) { return reinterpret_cast<CUdeviceptr>(host); }

void require_valid_range(CUdeviceptr address, size_t bytes, bool on_device) {
  for (CUdeviceptr cursor = address; cursor < address + bytes;) {
    const auto* entry = find_memory(cursor);
    if (entry == nullptr && cursor == address && !on_device) return;
    throw_unless(entry != nullptr && cursor < entry->first + entry->second.size);
    cursor = entry->first + entry->second.size;
  }
}

enum DeviceSides { kAny = 0, kToDevice = 1, kFromDevice = 2, kBoth = 3 };

// Blocks until the copy is complete if `handle` is absent or either side is pageable memory.
CUresult copy_memory(CUdeviceptr destination, CUdeviceptr source, size_t bytes, DeviceSides device_sides,
                     std::optional<CUstream> handle = {}, const char* name = __builtin_FUNCTION()) {
  Node node{CU_GRAPH_NODE_TYPE_MEMCPY};
  node.memcpy_parameters.srcMemoryType = node.memcpy_parameters.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  node.memcpy_parameters.srcDevice = source;
  node.memcpy_parameters.dstDevice = destination;
  node.memcpy_parameters.WidthInBytes = bytes;
  node.memcpy_parameters.Height = node.memcpy_parameters.Depth = 1;
  return run_entry_point(
      [&] {
        Stream& stream = find_stream(handle.value_or(nullptr));
        require_valid_range(destination, bytes, (device_sides & kToDevice) != 0);
        require_valid_range(source, bytes, (device_sides & kFromDevice) != 0);
        node.work.run = [=, target = find_gpu_view(destination)] {
          std::memmove(target, reinterpret_cast<void*>(source), bytes);
        };
        if (stream.capture || (handle && find_memory(destination) != nullptr && find_memory(source) != nullptr)) {
          return submit_node(stream, node);
        }
        wait_for_stream(stream);
        node.work.run();
      },
      name);
}

template <typename Value>
CUresult fill_memory(CUdeviceptr destination, Value value, size_t count, CUstream stream = nullptr,
                     const char* name = __builtin_FUNCTION()) {
  Node node{CU_GRAPH_NODE_TYPE_MEMSET};
  node.work = {Work::Engine::copy, [=] { std::fill_n(reinterpret_cast<Value*>(destination), count, value); }};
  node.memset_parameters = {
      .dst = destination, .value = value, .elementSize = sizeof value, .width = count, .height = 1};
  return run_entry_point(
      [&] {
        require_valid_range(destination, count * sizeof value, true);
        submit_node(find_stream(stream), node);
      },
      name);
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
  return copy_memory(destination, source, bytes, kAny);
}
CUresult cuMemcpyDtoD(CUdeviceptr destination, CUdeviceptr source, size_t bytes) {
  return copy_memory(destination, source, bytes, kBoth, nullptr);
}
CUresult cuMemcpyHtoD(CUdeviceptr destination, const void* source, size_t bytes) {
  return copy_memory(destination, to_device_pointer(source), bytes, kToDevice);
}
CUresult cuMemcpyDtoH(void* destination, CUdeviceptr source, size_t bytes) {
  return copy_memory(to_device_pointer(destination), source, bytes, kFromDevice);
}
CUresult cuMemcpyPeer(CUdeviceptr destination, CUcontext /*to_context*/, CUdeviceptr source, CUcontext /*from_context*/,
                      size_t bytes) {
  return copy_memory(destination, source, bytes, kBoth);
}
CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  return copy_memory(destination, source, bytes, kAny, stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  return copy_memory(destination, source, bytes, kBoth, stream);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes, CUstream stream) {
  return copy_memory(destination, to_device_pointer(source), bytes, kToDevice, stream);
}
CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, size_t bytes, CUstream stream) {
  return copy_memory(to_device_pointer(destination), source, bytes, kFromDevice, stream);
}

CUresult cuMemsetD8(CUdeviceptr destination, unsigned char value, size_t count) {
  return fill_memory(destination, value, count);
}
CUresult cuMemsetD32(CUdeviceptr destination, unsigned value, size_t count) {
  return fill_memory(destination, value, count);
}
CUresult cuMemsetD8Async(CUdeviceptr destination, unsigned char value, size_t count, CUstream stream) {
  return fill_memory(destination, value, count, stream);
}
CUresult cuMemsetD32Async(CUdeviceptr destination, unsigned value, size_t count, CUstream stream) {
  return fill_memory(destination, value, count, stream);
}
