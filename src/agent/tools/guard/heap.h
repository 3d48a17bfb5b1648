// The guarded memory of one context. The caller holds the guard's lock, and has made the context current.
//
// A buffer gets a region of its own, at the end of it or at the front. Small buffers waste most of theirs, so past a
// limit (waste_limit.h) they share slabs, where only canaries separate them.
//
// A freed region is either unmapped, so that a stale pointer faults, or kept for the next buffer. Both wait for the
// streams that used it, except that the same stream may reuse it at once.
#pragma once

#include <list>
#include <map>
#include <tuple>
#include <unordered_map>

#include "agent/tools/guard/canaries.h"
#include "agent/tools/guard/time_budget.h"

namespace cuwarden::agent::guard {

inline constexpr uint64_t kUsualUnmappingCost = 150 * kMicrosecond;
inline constexpr uint64_t kSurplusSlack = 32 * kPage;

class Heap {
 public:
  explicit Heap(Context& context) : context(context), canaries_(context) {}

  // `stream` is the first to use the buffer; null if any may. Returns null if the driver must serve it instead.
  Slot* allocate_slot(uint64_t size, const Stream* stream, Id call_site);

  // `slot.streams` lists the streams that may still be using it.
  void free_slot(Slot& slot, bool unmap);

  // The fast paths of those two, in which a stream reuses its own slots. They make no call to the driver, and so need
  // no context. They return null or false in any other case.
  Slot* try_reuse_slot(uint64_t size, const Stream* stream);
  bool try_cache_slot(Slot& slot, uint64_t time);

  // Whether the time budget allows unmapping `slot` now. Regions that wait to be unmapped also hold memory.
  bool is_unmapping_within_budget(const Slot& slot, uint64_t time);
  // A moving average, which includes the mapping that replaces the region. It differs tenfold between machines.
  uint64_t get_unmapping_cost() const { return release_cost_ + mapping_cost_; }
  TimeBudget& get_mapping_budget() { return mapping_budget_; }

  // Unmaps the freed regions whose streams have finished with them.
  void unmap_completed_regions();
  bool has_pending_unmap() const { return !pending_unmaps_.empty(); }
  bool is_pending_unmap(uint64_t address) const;

  // Releases all memory that no buffer or stream is using. Returns false if there was none.
  bool trim_cache();
  // False while a canary copy is pending, because the GPU may then be waiting for the caller.
  bool can_release_after_wait() {
    return (!pending_unmaps_.empty() || held_bytes_ > in_use_bytes_) && canaries_.are_copies_finished();
  }
  uint64_t get_cached_bytes() const;

  // Releases the cached blocks that have been idle since before `time`, except those that PyTorch would have kept.
  void release_idle_since(uint64_t time);

  // The surplus is the size of the cached buffers that the driver would have released at a wait, thresholds aside.
  bool has_large_surplus() const { return surplus_ > surplus_trigger_; }
  void release_surplus(uint64_t release_threshold);

  // Bytes that the program would not hold without the guard: cached, or wasted by live buffers.
  uint64_t get_overhead() const { return held_bytes_ - in_use_bytes_ + waste_bytes_; }
  // The --guard-budget with which each buffer so far would have had its own region.
  uint64_t get_required_budget() const { return peak_potential_waste_; }
  void update_waste_limit();

  // The live small buffers that can move to host memory, the smallest first, and the bytes that they waste.
  std::vector<Slot*> list_movable_slots();
  uint64_t get_movable_waste();
  // No work may be running or queued. Returns the GPU memory released in bytes, or 0 after a failure.
  uint64_t move_to_host(Slot& slot);

  // Records events for the slots that were freed on `stream`, before it is destroyed.
  void detach_stream(const Stream& stream);

  // Returns false if the time budget is exhausted.
  bool check_some_canaries(uint64_t time);
  void check_all_canaries();

  // Call after the context is destroyed. Regions that still hold a buffer stay mapped permanently.
  void release_unused_regions();

  Context& context;
  bool closing = false;  // the program is destroying the context, so the agent's threads must not use it

 private:
  // By capacity, then the stream that may reuse it at once (0: none in particular), then the last buffer's size.
  using FreeSlots = std::map<std::tuple<uint64_t, Id, uint64_t>, std::deque<Slot*>>;

  Slot* take_free_slot(FreeSlots& slots, uint64_t min_capacity, uint64_t max_capacity, uint64_t size,
                       const Stream* stream);
  bool should_use_own_region(uint64_t size) const;
  bool exceeds_quota(Id call_site) const;
  Slot* mark_slot_used(Slot& slot);
  void mark_slot_free(const Slot& slot);
  void add_to_free_list(Slot& slot, Id stream);
  void remove_from_cache(Slot& slot);
  Slot* allocate_in_own_region(uint64_t size, const Stream* stream, Id call_site);
  Slot* allocate_in_slab(uint64_t size, const Stream* stream);
  Block* add_block(uint64_t region_size, uint64_t capacity, bool shared);
  Slot* initialize_canaries(Block& block, Slot& slot);
  void charge_mapping_time(uint64_t start, uint64_t& average);
  void evict_blocks(uint64_t size);
  void release_block(Block& block);
  bool release_free_blocks(const auto& is_enough, const auto& is_eligible);
  void release_free_blocks(uint64_t target_bytes);
  std::vector<Slot*> list_slots_from(uint64_t address, size_t count);

  Canaries canaries_;
  TimeBudget mapping_budget_{100, 10 * kMillisecond, 2 * kUsualUnmappingCost};
  TimeBudget eviction_budget_{200, 10 * kMillisecond, kMillisecond};
  TimeBudget checking_budget_{200, 3 * kMillisecond, 3 * kMillisecond};
  uint64_t mapping_cost_ = kUsualUnmappingCost / 2;
  uint64_t release_cost_ = kUsualUnmappingCost / 2;
  std::map<uint64_t, Block> blocks_;
  std::map<uint64_t, Block*> open_slabs_;  // by capacity
  FreeSlots free_regions_;
  FreeSlots free_shared_;
  std::list<Slot*> pending_unmaps_;
  uint64_t held_bytes_ = 0;    // bytes in regions
  uint64_t in_use_bytes_ = 0;  // bytes in slots that hold a buffer
  uint64_t peak_in_use_ = 0;
  uint64_t waste_bytes_ = 0;      // by live buffers
  uint64_t potential_waste_ = 0;  // if each of them had its own region
  uint64_t peak_potential_waste_ = 0;
  uint64_t waste_limit_ = 0;
  uint64_t limit_update_time_ = 0;
  uint64_t held_at_limit_update_ = 0;
  uint64_t waste_at_limit_update_ = 0;
  std::unordered_map<Id, uint32_t> region_counts_;  // by Block::call_site
  uint64_t surplus_ = 0;
  uint64_t surplus_trigger_ = kSurplusSlack;
  uint64_t next_check_address_ = 0;
  uint64_t next_unmap_time_ = 0;
};

}  // namespace cuwarden::agent::guard
