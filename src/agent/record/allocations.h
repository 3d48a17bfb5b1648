// The table of live allocations.
#pragma once

#include <optional>

#include "agent/runtime/api_call.h"

namespace cuwarden::agent {

// The bytes that --sanitize adds to most of the driver's allocations. A recorded size excludes them.
inline constexpr uint64_t kAllocationPadding = 256;

void record_allocation(const trace::Allocation& allocation);
void record_allocation(Call& call, trace::MemoryKind kind, uint64_t address, uint64_t size);

// A free in two steps, around the driver's call. In between, another thread may be given the same address, and a
// kernel that the free waits for may fault while the buffer is still live.
class PendingFree {
 public:
  explicit PendingFree(uint64_t address);
  PendingFree(const PendingFree&) = delete;
  ~PendingFree();  // without commit_free(), the allocation stays live

  uint64_t get_size() const { return slot_ != nullptr ? slot_->size : 0; }
  void commit_free(Id stack, uint64_t time = read_timestamp());

 private:
  trace::Allocation* slot_ = nullptr;
  const Context* context_ = nullptr;
  bool in_graph_ = false;
};

// For a free that the driver rejected as invalid. Adds a diagnostic, once for each stack, if `address` had been freed
// before.
[[gnu::cold]] void check_double_free(Call& call, uint64_t address);

std::optional<trace::Allocation> find_allocation(uint64_t address);
std::vector<trace::Allocation> list_live_allocations();

// From now on, a free of the allocation at `address` calls mark_freed_in_graphs().
void mark_used_by_graph(uint64_t address);

// Each replay makes the allocation at `address` again, so its free never calls mark_freed_in_graphs().
void mark_allocated_by_graph(uint64_t address);

// Destroying a context frees its memory, except what came from pools or from cuMemMap.
void record_context_freed(const Context& context, Id stack);

}  // namespace cuwarden::agent
