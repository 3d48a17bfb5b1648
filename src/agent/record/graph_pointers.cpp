#include "agent/record/graph_pointers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "agent/record/allocations.h"
#include "agent/record/graph_tensors.h"

namespace cuwarden::agent {
namespace {

using trace::MemoryKind;
using trace::StalePointer;

constexpr size_t kMaxStaleDiagnostics = 64;
constexpr size_t kMaxPointersInParameter = 8;

// free() is not hooked, so pageable memory counts as freed only once its page is unmapped. Preserves errno.
bool is_page_mapped(uint64_t address) {
  const int saved_errno = errno;
  const bool is_mapped = msync(reinterpret_cast<void*>(address - address % getpagesize()), 1, MS_ASYNC) == 0;
  errno = saved_errno;
  return is_mapped;
}

}  // namespace

// Only parameters that consist of device pointers count: the padding of a larger structure holds stale data.
void GraphPointers::set_kernel_node(size_t index, const trace::Operation& node, const Kernel& kernel, Bytes arguments) {
  std::vector<StalePointer> pointers;
  for (uint32_t parameter = 0; parameter < kernel.parameters.size(); ++parameter) {
    const auto [offset, size] = kernel.parameters[parameter];
    if (size % 8 != 0 || size > 8 * kMaxPointersInParameter || offset + size > arguments.size()) continue;
    const size_t previous_count = pointers.size();
    for (size_t byte_offset = offset; byte_offset < offset + size; byte_offset += 8) {
      uint64_t pointer = 0;
      std::memcpy(&pointer, &arguments[byte_offset], sizeof pointer);
      if (pointer == 0) continue;
      const auto buffer = find_allocation(pointer);
      if (!buffer) {
        pointers.resize(previous_count);
        break;
      }
      pointers.push_back({.node = node, .parameter = parameter, .pointer = pointer, .buffer = *buffer});
    }
  }
  set_node(index, std::move(pointers));
}

void GraphPointers::set_copy_or_memset_node(size_t index, const trace::Operation& node) {
  std::vector<StalePointer> pointers;
  for (const uint64_t pointer : {node.destination, node.source}) {
    if (pointer == 0) continue;
    auto buffer = find_allocation(pointer);
    if (!buffer && query_pointer_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, pointer) == 0 && is_page_mapped(pointer)) {
      buffer = {.address = pointer, .size = node.bytes, .context = node.context, .kind = MemoryKind::pageable};
    }
    if (buffer) pointers.push_back({.node = node, .pointer = pointer, .buffer = *buffer});
  }
  set_node(index, std::move(pointers));
}

void GraphPointers::set_node(size_t index, std::vector<StalePointer> pointers) {
  if (ignored_node_indices_.contains(index)) return;
  pageable_node_indices_.erase(index);
  for (const StalePointer& pointer : pointers) {
    if (pointer.buffer.kind == MemoryKind::pageable) {
      pageable_node_indices_.insert(index);
    } else {
      mark_used_by_graph(pointer.buffer.address);
      watch_tensor_pointer(pointer.pointer);
    }
  }
  if (index >= pointers_by_node_.size()) pointers_by_node_.resize(index + 1);
  pointers_by_node_[index] = std::move(pointers);
}

void GraphPointers::mark_freed(const trace::Allocation& buffer) {
  for (auto& pointers : pointers_by_node_) {
    for (StalePointer& pointer : pointers) {
      if (pointer.buffer.address != buffer.address || pointer.buffer.allocated_time != buffer.allocated_time) continue;
      pointer.buffer = buffer;
      has_freed_buffer_ = true;
    }
  }
}

void GraphPointers::mark_freed_tensors() {
  for (auto& pointers : pointers_by_node_) {
    for (StalePointer& pointer : pointers) {
      const auto tensor = find_freed_tensor(pointer.pointer, pointer.node.time);
      if (!tensor) continue;
      const Id context = pointer.buffer.context;
      pointer.buffer = *tensor;
      pointer.buffer.context = context;
      has_freed_buffer_ = true;
    }
  }
}

void GraphPointers::mark_unmapped_host_memory(uint64_t time_ns) {
  for (const size_t index : pageable_node_indices_) {
    for (StalePointer& pointer : pointers_by_node_[index]) {
      if (pointer.buffer.kind != MemoryKind::pageable || is_page_mapped(pointer.pointer)) continue;
      pointer.buffer.freed_time = time_ns;
      has_freed_buffer_ = true;
    }
  }
}

void GraphPointers::report_stale_pointers(const trace::Operation& replay) {
  if (const uint64_t count = get_freed_tensor_count(); std::exchange(freed_tensor_count_, count) != count) {
    mark_freed_tensors();
  }
  mark_unmapped_host_memory(replay.time);
  if (!std::exchange(has_freed_buffer_, false)) return;
  for (auto& pointers : pointers_by_node_) {
    std::erase_if(pointers, [&](StalePointer& pointer) {
      if (pointer.buffer.freed_time == 0) return false;
      // Programs remap the memory behind an address in order to keep their graphs valid. A tensor's expandable segment
      // stays mapped in any case.
      const auto mapped = pointer.buffer.kind != MemoryKind::tensor ? find_allocation(pointer.pointer) : std::nullopt;
      if (mapped && mapped->kind == MemoryKind::mapped) {
        pointer.buffer = *mapped;
        mark_used_by_graph(mapped->address);
        return false;
      }
      pointer.replay = replay;
      if (get_process().header.diagnostic_count < kMaxStaleDiagnostics) add_diagnostic(pointer);
      return true;
    });
  }
}

}  // namespace cuwarden::agent
