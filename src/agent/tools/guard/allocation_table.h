// Every live guarded buffer of the process, under the guard's one lock.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "agent/record/address_table.h"
#include "agent/tools/guard/heap.h"

namespace cuwarden::agent::guard {

struct AllocationTable {
  // Allocates a buffer and records it. Returns null if the driver must serve the request.
  Slot* allocate_slot(Context& context, const trace::Allocation& request, const Stream* stream);

  // `slot.streams` lists the streams that may still be using it.
  void free_slot(Slot& slot, Id stack, uint64_t time);

  Slot* find_slot(uint64_t address) const { return live.get_value(address); }
  Slot* find_containing_slot(uint64_t address);

  // Calls `visit(heap)` for each heap, with its context current.
  void for_each_heap(const auto& visit) {
    const ScopedRelaxedCaptureMode relaxed;
    for (auto& [context, heap] : heaps) {
      if (!context->usable || context->error != CUDA_SUCCESS) continue;
      const ScopedContext current(context->handle);
      visit(*heap);
    }
  }

  std::mutex mutex;
  std::atomic<bool> has_surplus = false;  // see Heap::has_large_surplus
  AddressTable<Slot*> live;
  std::map<Context*, std::unique_ptr<Heap>> heaps;

 private:
  struct CallSite {
    uint32_t free_count = 0;
    uint64_t next_unmap_time = 0;
  };

  bool should_unmap(Slot& slot, uint64_t time);

  int unbudgeted_free_count_ = 200;  // so that a short run gets them all
  TimeBudget first_free_budget_{200, 10 * kMillisecond, kUsualUnmappingCost};
  std::unordered_map<Id, CallSite> sites_;  // by the allocation's stack
};

AllocationTable& get_allocation_table();

}  // namespace cuwarden::agent::guard
