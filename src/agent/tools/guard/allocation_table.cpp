#include "agent/tools/guard/allocation_table.h"

#include "agent/record/allocations.h"
#include "agent/tools/guard/guard.h"
#include "agent/tools/guard/pools.h"
#include "agent/tools/guard/pressure.h"

namespace cuwarden::agent::guard {
namespace {

constexpr uint32_t kAlwaysUnmappedFreeCount = 2;  // the first frees from each call site
constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 42;

}  // namespace

AllocationTable& get_allocation_table() {
  static auto& all = make_immortal<AllocationTable>();
  return all;
}

Slot* AllocationTable::allocate_slot(Context& user, const trace::Allocation& request, const Stream* stream) {
  Context& context = user.get_root();
  if (request.size > kMaxBufferBytes) return nullptr;
  std::unique_ptr<Heap>& heap = heaps[&context];
  Slot* slot = heap ? heap->try_reuse_slot(request.size, stream) : nullptr;
  if (slot == nullptr) {
    const ScopedRelaxedCaptureMode relaxed;
    const ScopedContext current(context.handle);
    if (!heap) heap = std::make_unique<Heap>(context);
    slot = heap->allocate_slot(request.size, stream, request.allocated_stack);
    heap->closing = false;
    if (heap->get_overhead() >= kMonitoredOverhead) start_pressure_monitor();
  }
  if (slot == nullptr) return nullptr;

  const uint64_t address = slot->buffer.address;
  slot->buffer = request;
  slot->buffer.address = address;
  slot->buffer.context = context.id;
  live.exchange_value(address, slot);
  record_allocation(slot->buffer);
  trace::GuardCounts& counts = get_process().header.guard;
  ++(slot->block->shared ? counts.in_slabs : counts.guarded);
  if (counts.in_slabs != 0) counts.required_budget = std::max(counts.required_budget, heap->get_required_budget());
  return slot;
}

bool AllocationTable::should_unmap(Slot& slot, uint64_t time) {
  if (slot.block->shared) return false;
  // The driver, too, unmaps a large buffer at once.
  const bool is_unmapped_natively = slot.buffer.kind == trace::MemoryKind::device && slot.buffer.size > kPage / 2;
  if (slot.block->region.on_host || get_process().settings.guard_unmap_all) return true;
  // A peer's cache drops its mapping of freed memory only when the same address is reused.
  if (is_region_registered(slot.block->region)) return false;
  if (is_unmapped_natively || slot.exported) return true;

  Heap& heap = *slot.block->heap;
  const bool first_affordable =
      !heap.has_pending_unmap() && (unbudgeted_free_count_ > 0 || first_free_budget_.refill_and_check_credit(time));
  const bool affordable = heap.is_unmapping_within_budget(slot, time);
  if (!first_affordable && !affordable) return false;
  CallSite& site = sites_[slot.buffer.allocated_stack];
  if (site.free_count < kAlwaysUnmappedFreeCount && first_affordable) {
    if (unbudgeted_free_count_ == 0) first_free_budget_.consume_credit(heap.get_unmapping_cost());
    unbudgeted_free_count_ = std::max(unbudgeted_free_count_ - 1, 0);
    ++site.free_count;
    return true;
  }
  // Past its first few dozen, each site gets an equal share of the time.
  if (time < site.next_unmap_time || !affordable) return false;
  if (++site.free_count > 32)
    site.next_unmap_time = time + heap.get_mapping_budget().get_refill_time(heap.get_unmapping_cost()) * sites_.size();
  return true;
}

void AllocationTable::free_slot(Slot& slot, Id stack, uint64_t time) {
  live.take_value(slot.buffer.address);
  PendingFree(slot.buffer.address).commit_free(stack, time);
  slot.buffer.freed_stack = stack;
  slot.buffer.freed_time = std::max(time, slot.buffer.allocated_time);
  if (slot.pool != nullptr) std::exchange(slot.pool, nullptr)->remove_buffer(slot.buffer.size, time);
  Heap& heap = *slot.block->heap;
  if (!heap.context.usable) return;

  const bool unmap = should_unmap(slot, time);
  trace::GuardCounts& counts = get_process().header.guard;
  ++(unmap ? counts.unmapped : counts.reused);
  slot.exported = slot.awaits_import = false;
  if (unmap || !heap.try_cache_slot(slot, time)) {
    const ScopedRelaxedCaptureMode relaxed;
    const ScopedContext current(heap.context.handle);
    heap.free_slot(slot, unmap);
    if (heap.has_pending_unmap()) set_unmap_pending(true);
  }
  if (heap.has_large_surplus()) has_surplus = true;
}

Slot* AllocationTable::find_containing_slot(uint64_t address) {
  Slot* slot = live.find_last_up_to(address);
  return slot != nullptr && address - slot->buffer.address < slot->buffer.size ? slot : nullptr;
}

}  // namespace cuwarden::agent::guard
