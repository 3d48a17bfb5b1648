// The pointers that one executable graph holds, and the diagnostics for those that are stale at a replay.
#pragma once

#include <set>
#include <vector>

#include "agent/runtime/kernels.h"

namespace cuwarden::agent {

// Not thread-safe. `index` numbers the graph's nodes, and setting a node replaces its earlier pointers.
class GraphPointers {
 public:
  void set_kernel_node(size_t index, const trace::Operation& node, const Kernel& kernel, Bytes arguments);
  // Uses `node.destination` and `node.source`, which may be 0.
  void set_copy_or_memset_node(size_t index, const trace::Operation& node);
  // The node may never run, so its pointers may be stale.
  void ignore_node(size_t index) { ignored_node_indices_.insert(index); }

  void mark_freed(const trace::Allocation& buffer);

  // Adds one diagnostic for each pointer that has become stale since the previous replay.
  void report_stale_pointers(const trace::Operation& replay);

 private:
  void set_node(size_t index, std::vector<trace::StalePointer> pointers);
  void mark_freed_tensors();
  void mark_unmapped_host_memory(uint64_t time_ns);

  std::vector<std::vector<trace::StalePointer>> pointers_by_node_;  // stale once `buffer.freed_time` is set
  std::set<size_t> pageable_node_indices_, ignored_node_indices_;
  uint64_t freed_tensor_count_ = 0;  // at the previous replay
  bool has_freed_buffer_ = false;
};

}  // namespace cuwarden::agent
