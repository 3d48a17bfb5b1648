#include "agent/tools/guard/heap.h"

#include <bit>

#include "agent/runtime/thread_state.h"
#include "agent/tools/guard/waste_limit.h"

namespace cuwarden::agent::guard {
namespace {

constexpr uint64_t kAlignment = 512;  // textures rely on getting this from cudaMalloc
constexpr uint64_t kSlabMargin = 64;  // the minimum canary on either side of a buffer in a slab
constexpr uint64_t kMaxSlabBufferBytes = 4 * kPage;
constexpr uint64_t kSlack = 8 * kPage;
constexpr uint64_t kUnmapInterval = 250 * kMicrosecond;  // each pass queries the driver for every pending region
constexpr int kMaxEventQueries = 64;
constexpr size_t kMaxFreeListCount = 256;  // beyond this, empty free lists are erased
constexpr size_t kSlotsPerCheck = 2048;
constexpr uint64_t kLimitUpdateInterval = 250 * kMillisecond;
constexpr uint64_t kLimitUpdateGrowth = 24 * kPage;
constexpr uint32_t kRegionsPerCallSite = 512;
constexpr uint64_t kEventTimeout = 20 * kMillisecond;  // for an event on an idle stream

// The bytes that a buffer of `size` wastes in a region of its own. 0 for a large buffer.
uint64_t get_wasted_bytes(uint64_t size) { return size <= kMaxSlabBufferBytes ? round_up(size, kPage) - size : 0; }

bool is_wasteful(uint64_t size) { return get_wasted_bytes(size) > size / 16; }

uint64_t get_surplus_bytes(const Slot& slot) {
  return slot.buffer.kind != trace::MemoryKind::tensor ? slot.buffer.size : 0;
}

bool holds_buffer(const Slot& slot) { return slot.buffer.allocated_time > slot.buffer.freed_time; }

// Slab slots come in 16 sizes for each doubling.
uint64_t get_slot_capacity(uint64_t size) {
  return round_up(size + 2 * kSlabMargin, std::max(kAlignment, std::bit_floor(size) / 16));
}

// The smallest size that wastes less than an eighth.
uint64_t get_slab_size(uint64_t capacity) {
  uint64_t size = round_up(capacity + kAlignment, kPage);
  while ((size - kAlignment) % capacity > size / 8) size += kPage;
  return size;
}

bool can_record_event(const StreamRef& user) {
  if (!user.is_alive()) return false;
  const Thread* thread = get_current_thread();
  return user.stream->owner == 0 || (thread != nullptr && user.stream->owner == thread->tid);
}

// Replaces the slot's streams with events. Returns false if an event cannot be recorded on one of them now.
bool record_events(Slot& slot) {
  // No event can be recorded on a destroyed stream, or another thread's default one. Each is tracked until it is idle.
  std::erase_if(slot.streams, [](const StreamRef& user) {
    return user.stream != nullptr && !can_record_event(user) &&
           (user.stream->get_id() != user.id || user.stream->is_idle());
  });
  for (const auto lock = lock_handles(); !slot.streams.empty(); slot.streams.pop_back()) {
    const StreamRef& user = slot.streams.back();
    if (!can_record_event(user) || is_capturing(user.stream->handle)) return false;
    Context& context = *user.stream->context;
    const ScopedContext current(context.handle);
    // An event would make the program's next query of a finished stream return CUDA_ERROR_NOT_READY.
    if (DRIVER(cuStreamQuery)(user.stream->handle) == CUDA_SUCCESS) continue;
    CUevent event = context.take_event();
    if (event == nullptr) return false;
    if (DRIVER(cuEventRecord)(event, user.stream->handle) != CUDA_SUCCESS) {
      context.return_event(event);
      return false;
    }
    slot.events.emplace_back(&context, event);
  }
  return true;
}

bool are_streams_finished(Slot& slot) {
  if (!slot.streams.empty() && !record_events(slot)) return false;
  for (; !slot.events.empty(); slot.events.pop_back()) {
    const auto [context, event] = slot.events.back();
    if (context->is_destroyed || context->error != CUDA_SUCCESS) continue;
    if (!context->usable || DRIVER(cuEventQuery)(event) != CUDA_SUCCESS) return false;
    context->return_event(event);
  }
  return true;
}

// As are_streams_finished(), but waits up to kEventTimeout for the events of idle streams.
bool wait_if_streams_idle(Slot& slot) {
  const bool are_idle = !slot.streams.empty() && std::ranges::all_of(slot.streams, [](const StreamRef& user) {
    return user.is_alive() && user.stream->is_idle();
  });
  const uint64_t deadline = read_monotonic_clock() + kEventTimeout;
  while (!are_streams_finished(slot)) {
    if (!are_idle || read_monotonic_clock() > deadline) return false;
  }
  return true;
}

StreamRef get_only_stream(const Slot& slot) { return slot.streams.size() == 1 ? slot.streams.front() : StreamRef(); }

// Most slots are reused by the same stream. But only its own thread can record an event on a per-thread stream.
bool needs_no_event(const Slot& slot) {
  const StreamRef only = get_only_stream(slot);
  return only.is_alive() && only.stream->owner == 0;
}

void position_buffer(Slot& slot, uint64_t size) {
  const trace::Settings& settings = get_process().settings;
  uint64_t address = slot.begin;
  if (slot.block->shared) {
    address += kSlabMargin;
  } else if (settings.guard == trace::Guard::end) {
    address = slot.end - round_up(size, settings.guard_alignment);
  }
  slot.reused = slot.used_end != 0;
  slot.used_begin = slot.reused ? std::min(slot.used_begin, address) : address;
  slot.used_end = std::max(slot.used_end, address + size);
  slot.buffer = {.address = address, .size = size};
}

}  // namespace

bool Heap::should_use_own_region(uint64_t size) const {
  return !is_wasteful(size) || waste_bytes_ + get_wasted_bytes(size) <= waste_limit_;
}

// One loop that allocates many small buffers must leave most of the automatic limit to the rest of the program.
bool Heap::exceeds_quota(Id call_site) const {
  if (get_process().settings.guard_budget != trace::kAutomaticBudget || waste_bytes_ < waste_limit_ / 4) return false;
  const auto found = region_counts_.find(call_site);
  return found != region_counts_.end() && found->second >= kRegionsPerCallSite;
}

void Heap::update_waste_limit() {
  waste_limit_ = compute_waste_limit(context.device, {held_bytes_, in_use_bytes_, waste_bytes_});
  limit_update_time_ = read_monotonic_clock();
  held_at_limit_update_ = held_bytes_;
  waste_at_limit_update_ = waste_bytes_;
}

Slot* Heap::allocate_slot(uint64_t size, const Stream* stream, Id call_site) {
  unmap_completed_regions();
  if (held_bytes_ > held_at_limit_update_ + kLimitUpdateGrowth ||
      waste_bytes_ > waste_at_limit_update_ + kLimitUpdateGrowth ||
      read_monotonic_clock() > limit_update_time_ + kLimitUpdateInterval) {
    update_waste_limit();
  }
  Slot* slot =
      should_use_own_region(size) ? allocate_in_own_region(size, stream, call_site) : allocate_in_slab(size, stream);
  return slot != nullptr ? mark_slot_used(*slot) : nullptr;
}

Slot* Heap::mark_slot_used(Slot& slot) {
  const uint64_t waste = get_wasted_bytes(slot.buffer.size);
  in_use_bytes_ += slot.block->capacity;
  if (!slot.block->shared) waste_bytes_ += waste;
  potential_waste_ += waste;
  peak_potential_waste_ = std::max(peak_potential_waste_, potential_waste_);
  peak_in_use_ = std::max(peak_in_use_, in_use_bytes_);
  return &slot;
}

void Heap::mark_slot_free(const Slot& slot) {
  const uint64_t waste = get_wasted_bytes(slot.buffer.size);
  potential_waste_ -= waste;
  if (slot.block->region.on_host) return;
  in_use_bytes_ -= slot.block->capacity;
  if (!slot.block->shared) waste_bytes_ -= waste;
}

void Heap::remove_from_cache(Slot& slot) {
  --slot.block->free_slot_count;
  surplus_ -= get_surplus_bytes(slot);
  surplus_trigger_ = std::min(surplus_trigger_, surplus_ + kSurplusSlack);
}

Slot* Heap::try_reuse_slot(uint64_t size, const Stream* stream) {
  if (stream == nullptr) return nullptr;
  const bool region = should_use_own_region(size);
  FreeSlots& slots = region ? free_regions_ : free_shared_;
  const auto same_size = slots.find({region ? round_up(size, kPage) : get_slot_capacity(size), stream->get_id(), size});
  if (same_size == slots.end() || same_size->second.empty() || !same_size->second.back()->events.empty())
    return nullptr;
  Slot& slot = *same_size->second.back();  // the likeliest to be in the caches, the GPU's too
  same_size->second.pop_back();
  remove_from_cache(slot);
  slot.streams.clear();
  position_buffer(slot, size);
  return mark_slot_used(slot);
}

Slot* Heap::take_free_slot(FreeSlots& slots, uint64_t min_capacity, uint64_t max_capacity, uint64_t size,
                           const Stream* stream) {
  const Id stream_id = stream != nullptr ? stream->get_id() : 0;
  int query_count = 0;
  const auto take_oldest_slot = [&](FreeSlots::value_type& entry) -> Slot* {
    std::deque<Slot*>& waiting = entry.second;
    if (waiting.empty()) return nullptr;
    Slot* oldest = waiting.front();
    const bool same_stream = stream_id != 0 && std::get<1>(entry.first) == stream_id;
    const bool waits = !oldest->events.empty() || !oldest->streams.empty();
    if (!same_stream && waits && (++query_count > kMaxEventQueries || !are_streams_finished(*oldest))) return nullptr;
    waiting.pop_front();
    return oldest;
  };
  // A buffer of the same size leaves the canaries where they are.
  const auto same_size = slots.find({min_capacity, stream_id, size});
  Slot* slot = same_size != slots.end() ? take_oldest_slot(*same_size) : nullptr;
  if (slot == nullptr) {
    for (auto entry = slots.lower_bound({min_capacity, 0, 0});;) {
      if (entry == slots.end() || std::get<0>(entry->first) > max_capacity) return nullptr;
      slot = take_oldest_slot(*entry);
      if (slot != nullptr) break;
      entry = entry->second.empty() && slots.size() > kMaxFreeListCount ? slots.erase(entry) : std::next(entry);
    }
  }
  remove_from_cache(*slot);
  const uint64_t covered = slot->used_end - slot->used_begin;
  position_buffer(*slot, size);
  // A larger buffer moves a region's canaries onto bytes that never held the pattern.
  const bool moved = !slot->block->shared && slot->used_end - slot->used_begin > covered;
  if (moved && initialize_canaries(*slot->block, *slot) == nullptr) return nullptr;
  for (const auto& [event_context, event] : slot->events) event_context->return_event(event);
  slot->events.clear();
  slot->streams.clear();
  return slot;
}

Block* Heap::add_block(uint64_t region_size, uint64_t capacity, bool shared) {
  evict_blocks(region_size);
  const std::optional<Region> region =
      canaries_.are_copies_finished() ? create_region(context.device, region_size) : std::nullopt;
  if (!region) return nullptr;
  held_bytes_ += region_size;
  return &(blocks_[region->base] = {.heap = this, .region = *region, .capacity = capacity, .shared = shared});
}

// Writes a block's canaries. A copy that times out could later overwrite a buffer, so then the block is discarded.
Slot* Heap::initialize_canaries(Block& block, Slot& slot) {
  if (canaries_.write_canaries(block)) return &slot;
  slot.is_corrupted = true;
  pending_unmaps_.push_back(&slot);
  return nullptr;
}

void Heap::charge_mapping_time(uint64_t start, uint64_t& average) {
  const uint64_t cost = read_monotonic_clock() - start;
  mapping_budget_.consume_credit(cost);
  average = (7 * average + cost) / 8;
}

Slot* Heap::allocate_in_own_region(uint64_t size, const Stream* stream, Id call_site) {
  const uint64_t pages = round_up(size, kPage);
  if (Slot* slot = take_free_slot(free_regions_, pages, pages + pages / 4, size, stream)) return slot;
  if (is_wasteful(size) && exceeds_quota(call_site)) return allocate_in_slab(size, stream);

  const uint64_t start = read_monotonic_clock();
  Block* block = add_block(pages, pages, false);
  if (block == nullptr) return nullptr;
  if (is_wasteful(size)) ++region_counts_[block->call_site = call_site];
  Slot& slot = block->slots.emplace_back(Slot{block, block->region.base, block->region.end()});
  position_buffer(slot, size);
  Slot* accepted = initialize_canaries(*block, slot);
  charge_mapping_time(start, mapping_cost_);
  return accepted;
}

Slot* Heap::allocate_in_slab(uint64_t size, const Stream* stream) {
  const uint64_t capacity = get_slot_capacity(size);
  if (Slot* slot = take_free_slot(free_shared_, capacity, capacity + capacity / 4, size, stream)) return slot;

  const auto open = open_slabs_.find(capacity);
  const bool is_new_slab = open == open_slabs_.end();
  Block* slab = is_new_slab ? add_block(get_slab_size(capacity), capacity, true) : open->second;
  if (slab == nullptr) return nullptr;
  const uint64_t begin = slab->region.base + kAlignment - kSlabMargin + slab->slots.size() * capacity;
  Slot& slot = slab->slots.emplace_back(Slot{slab, begin, begin + capacity});
  position_buffer(slot, size);
  if (is_new_slab && initialize_canaries(*slab, slot) == nullptr) return nullptr;
  if (slot.end + capacity <= slab->region.end()) {
    open_slabs_[capacity] = slab;
  } else {
    open_slabs_.erase(capacity);
  }
  return &slot;
}

bool Heap::is_unmapping_within_budget(const Slot& slot, uint64_t time) {
  uint64_t waiting = slot.block->capacity;
  for (const Slot* pending : pending_unmaps_) waiting += pending->block->capacity;
  return mapping_budget_.refill_and_check_credit(time) && (pending_unmaps_.empty() || waiting <= kSlack);
}

void Heap::add_to_free_list(Slot& slot, Id stream) {
  Block& block = *slot.block;
  mark_slot_free(slot);
  ++block.free_slot_count;
  surplus_ += get_surplus_bytes(slot);
  (block.shared ? free_shared_ : free_regions_)[{block.capacity, stream, slot.buffer.size}].push_back(&slot);
}

bool Heap::try_cache_slot(Slot& slot, uint64_t time) {
  if (!needs_no_event(slot) || (has_pending_unmap() && time >= next_unmap_time_)) return false;
  add_to_free_list(slot, get_only_stream(slot).id);
  return true;
}

void Heap::free_slot(Slot& slot, bool unmap) {
  const Id stream = get_only_stream(slot).id;
  if (unmap || !needs_no_event(slot)) record_events(slot);
  if (unmap) {
    mark_slot_free(slot);
    pending_unmaps_.push_back(&slot);
  } else {
    add_to_free_list(slot, stream);
  }
  unmap_completed_regions();
}

void Heap::unmap_completed_regions() {
  if (pending_unmaps_.empty()) return;
  next_unmap_time_ = read_monotonic_clock() + kUnmapInterval;
  pending_unmaps_.remove_if([&](Slot* slot) {
    if (!are_streams_finished(*slot) || !canaries_.are_copies_finished()) return false;
    release_block(*slot->block);
    return true;
  });
}

bool Heap::is_pending_unmap(uint64_t address) const {
  return std::ranges::any_of(pending_unmaps_,
                             [&](const Slot* slot) { return slot->begin <= address && address < slot->end; });
}

void Heap::release_block(Block& block) {
  const uint64_t start = read_monotonic_clock();
  const std::vector<Slot*> slots = list_slots_from(block.region.base, block.slots.size());
  for (std::span rest(slots); !rest.empty();) rest = rest.subspan(canaries_.check_canaries(rest));
  // The memory must stay mapped while a canary copy is pending.
  if (canaries_.are_copies_finished()) destroy_region(block.region);
  if (!block.region.on_host) held_bytes_ -= block.region.size;
  if (block.call_site != 0) --region_counts_[block.call_site];
  std::erase_if(open_slabs_, [&](const auto& entry) { return entry.second == &block; });
  blocks_.erase(uint64_t{block.region.base});
  charge_mapping_time(start, release_cost_);
}

// Releases the blocks whose slots are all free and that pass `is_eligible`, least recently freed first, until
// `is_enough()`. Returns false if it stopped before that while a stream still used one of them.
bool Heap::release_free_blocks(const auto& is_enough, const auto& is_eligible) {
  std::multimap<uint64_t, Block*> idle;
  for (auto& [base, block] : blocks_) {
    if (block.free_slot_count == block.slots.size() && is_eligible(block))
      idle.emplace(block.slots.front().buffer.freed_time, &block);
  }
  bool is_complete = true;
  for (const auto& [since, block] : idle) {
    if (is_enough()) return true;
    if (!std::ranges::all_of(block->slots, is_complete ? wait_if_streams_idle : are_streams_finished)) {
      is_complete = false;
      continue;
    }
    for (Slot& slot : block->slots) remove_from_cache(slot);
    FreeSlots& slots = block->shared ? free_shared_ : free_regions_;
    const auto end = slots.lower_bound({block->capacity + 1, 0, 0});
    for (auto entry = slots.lower_bound({block->capacity, 0, 0}); entry != end;) {
      std::erase_if(entry->second, [&](const Slot* slot) { return slot->block == block; });
      entry = entry->second.empty() ? slots.erase(entry) : std::next(entry);
    }
    release_block(*block);
  }
  return is_complete;
}

void Heap::release_free_blocks(uint64_t target_bytes) {
  release_free_blocks([&] { return held_bytes_ <= target_bytes; }, [](const Block&) { return true; });
}

void Heap::release_idle_since(uint64_t time) {
  unmap_completed_regions();
  release_free_blocks([] { return false; },
                      [&](const Block& block) {
                        const trace::Allocation& buffer = block.slots.front().buffer;
                        const bool is_overhead = buffer.kind != trace::MemoryKind::tensor || is_wasteful(buffer.size);
                        return buffer.freed_time < time && is_overhead && !is_region_registered(block.region);
                      });
}

void Heap::release_surplus(uint64_t release_threshold) {
  const auto is_enough = [&] { return surplus_ <= std::max(release_threshold, kSurplusSlack / 2); };
  const auto is_surplus = [](const Block& block) {
    return get_surplus_bytes(block.slots.front()) != 0 && !is_region_registered(block.region);
  };
  if (is_enough() || release_free_blocks(is_enough, is_surplus)) surplus_trigger_ = surplus_ + kSurplusSlack;
}

std::vector<Slot*> Heap::list_movable_slots() {
  std::vector<Slot*> slots;
  for (auto& [base, block] : blocks_) {
    Slot& slot = block.slots.front();
    if (block.shared || block.region.on_host || !holds_buffer(slot) || !is_wasteful(slot.buffer.size)) continue;
    if (!slot.exported && !is_region_registered(block.region)) slots.push_back(&slot);
  }
  std::ranges::sort(slots, {}, [](const Slot* slot) { return slot->buffer.size; });
  return slots;
}

uint64_t Heap::get_movable_waste() {
  uint64_t bytes = 0;
  for (const Slot* slot : list_movable_slots()) bytes += get_wasted_bytes(slot->buffer.size);
  return bytes != 0 && supports_host_regions(context.device) ? bytes : 0;
}

uint64_t Heap::move_to_host(Slot& slot) {
  Block& block = *slot.block;
  if (!canaries_.are_copies_finished() || !guard::move_to_host(block.region, context.agent_stream)) return 0;
  held_bytes_ -= block.region.size;
  in_use_bytes_ -= block.capacity;
  waste_bytes_ -= get_wasted_bytes(slot.buffer.size);
  return block.region.size;
}

// Free memory is kept up to a sixteenth of the most that was ever in use. A program that would then spend its time
// mapping and unmapping may keep a quarter.
void Heap::evict_blocks(uint64_t size) {
  const uint64_t start = read_monotonic_clock();
  const uint64_t peak = std::max(peak_in_use_, in_use_bytes_ + size);
  const uint64_t limit = peak + kSlack + (eviction_budget_.refill_and_check_credit(start) ? peak / 16 : peak / 4);
  if (held_bytes_ + size <= limit) return;
  release_free_blocks(limit - size);
  eviction_budget_.consume_credit(2 * (read_monotonic_clock() - start));  // it may have to be mapped again
}

bool Heap::trim_cache() {
  const uint64_t before = held_bytes_;
  unmap_completed_regions();
  release_free_blocks(0);
  peak_in_use_ = in_use_bytes_;
  limit_update_time_ = 0;
  return held_bytes_ < before;
}

uint64_t Heap::get_cached_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [base, block] : blocks_)
    bytes += block.free_slot_count == block.slots.size() ? block.region.size : 0;
  for (const Slot* slot : pending_unmaps_) bytes += slot->block->region.on_host ? 0 : slot->block->region.size;
  return bytes;
}

void Heap::detach_stream(const Stream& stream) {
  for (const FreeSlots* slots : {&free_regions_, &free_shared_}) {
    for (const auto& [kind, waiting] : *slots) {
      if (std::get<1>(kind) == stream.get_id())
        std::ranges::for_each(waiting, [](Slot* slot) { record_events(*slot); });
    }
  }
}

void Heap::release_unused_regions() {
  for (auto& [base, block] : blocks_) {
    if (std::ranges::none_of(block.slots, holds_buffer)) destroy_region(block.region);
  }
}

std::vector<Slot*> Heap::list_slots_from(uint64_t address, size_t count) {
  std::vector<Slot*> slots;
  auto block = blocks_.upper_bound(address);
  for (block = block != blocks_.begin() ? std::prev(block) : block; block != blocks_.end(); ++block) {
    for (Slot& slot : block->second.slots) {
      if (slots.size() == count) return slots;
      if (slot.begin >= address) slots.push_back(&slot);
    }
  }
  return slots;
}

bool Heap::check_some_canaries(uint64_t time) {
  if (!checking_budget_.refill_and_check_credit(time)) return false;
  const uint64_t start = read_monotonic_clock();
  const std::vector<Slot*> slots = list_slots_from(next_check_address_, kSlotsPerCheck);
  const size_t checked = canaries_.check_canaries(slots);
  next_check_address_ = checked == slots.size() && checked < kSlotsPerCheck ? 0 : slots[checked - 1]->end;
  checking_budget_.consume_credit(read_monotonic_clock() - start);
  return true;
}

void Heap::check_all_canaries() {
  const std::vector<Slot*> slots = list_slots_from(0, SIZE_MAX);
  for (std::span rest(slots); !rest.empty();) rest = rest.subspan(canaries_.check_canaries(rest));
}

}  // namespace cuwarden::agent::guard
