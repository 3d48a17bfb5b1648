#include "agent/tools/sanitize/buffer_map.h"

#include <ranges>
#include <utility>

namespace cuwarden::agent::sanitize {
namespace {

using trace::MemoryKind;

constexpr size_t kMaxFreedCount = 4096;
constexpr size_t kMaxHistoryLength = 65536;
constexpr size_t kMaxDeferredCount = 128;
constexpr int kMaxMergedCount = 64;

code::Bounds get_poisoned_range(const Buffer& buffer) {
  if (buffer.is_reused_silently) return {};
  return {buffer.is_freed() ? buffer.allocation.address : buffer.get_end(), buffer.get_padded_end()};
}

// The program builds one buffer from several adjacent ones of these kinds.
bool is_partial_mapping(const Buffer& buffer) {
  return buffer.allocation.kind == MemoryKind::mapped || buffer.allocation.kind == MemoryKind::registered;
}

}  // namespace

void BufferMap::set_poisoned(const Buffer& buffer, bool is_poisoned) {
  const code::Bounds range = get_poisoned_range(buffer);
  if (range.begin == range.end) return;
  const auto position = std::ranges::lower_bound(poisoned_, range.begin, {}, &code::Bounds::begin);
  if (!is_poisoned && position != poisoned_.end() && position->begin == range.begin) {
    poisoned_.erase(position);
  } else if (!is_poisoned) {
    --omitted_range_count_;
  } else if (poisoned_.size() + 2 < code::kMaxPoisonTableSize) {
    poisoned_.insert(position, range);
  } else {
    ++omitted_range_count_;
  }
  ++version_;
}

BufferMap::Level::iterator BufferMap::erase_buffer(Level& level, Level::iterator position) {
  const Buffer& buffer = position->second;
  set_poisoned(buffer, false);
  if (&level == &allocations_ && !buffer.is_freed()) live_size_ -= buffer.allocation.size;
  if (history_.size() == kMaxHistoryLength) history_.pop_front();
  history_.push_back({buffer, time_});
  return level.erase(position);
}

void BufferMap::erase_overlaps(Level& level, uint64_t begin, uint64_t end, bool is_freed_only) {
  auto position = level.upper_bound(begin);
  if (position != level.begin() && std::prev(position)->second.get_padded_end() > begin) --position;
  while (position != level.end() && position->first < end)
    position = !is_freed_only || position->second.is_freed() ? erase_buffer(level, position) : std::next(position);
}

void BufferMap::defer_tensor(const Buffer& tensor) {
  if (deferred_tensors_.size() == kMaxDeferredCount) add_deferred_tensors();
  deferred_tensors_.push_back(tensor);
}

void BufferMap::add_deferred_tensors() {
  if (deferred_tensors_.empty()) return;
  for (Buffer tensor : std::exchange(deferred_tensors_, {})) {
    if (const Buffer* slab = find_live_allocation(tensor.allocation.address))
      tensor.allocation.context = slab->allocation.context;
    add_buffer(tensor);
  }
}

void BufferMap::add_buffer(const Buffer& buffer) {
  add_deferred_tensors();
  const trace::Allocation& allocation = buffer.allocation;
  time_ = std::max(time_, allocation.allocated_time);
  const bool is_tensor = allocation.kind == MemoryKind::tensor;
  erase_overlaps(tensors_, allocation.address, buffer.get_padded_end());
  erase_overlaps(allocations_, allocation.address, buffer.get_padded_end(), is_tensor);
  get_level(allocation.kind).emplace(allocation.address, buffer);
  set_poisoned(buffer, true);
  if (!is_tensor) peak_size_ = std::max(peak_size_, live_size_ += allocation.size);
}

void BufferMap::free_buffer(const trace::Allocation& freed) {
  if (freed.kind != MemoryKind::tensor) add_deferred_tensors();
  const auto newest_first = deferred_tensors_ | std::views::reverse;
  const auto deferred =
      std::ranges::find(newest_first, freed.address, [](const Buffer& tensor) { return tensor.allocation.address; });
  if (deferred != newest_first.end()) {
    deferred_tensors_.erase(std::prev(deferred.base()));
    return;
  }
  Level& level = get_level(freed.kind);
  const auto position = level.find(freed.address);
  if (position == level.end() || position->second.is_freed()) return;
  // Another thread can allocate the address again between the driver's free and this call.
  if (freed.kind != MemoryKind::tensor && position->second.allocation.allocated_time != freed.allocated_time) return;
  time_ = std::max(time_, freed.freed_time);
  Buffer buffer = position->second;
  erase_buffer(level, position);
  if (freed.kind != MemoryKind::tensor) erase_overlaps(tensors_, freed.address, buffer.get_padded_end());
  if (buffer.is_reused_silently || is_partial_mapping(buffer) || freed.kind == MemoryKind::imported) return;

  buffer.allocation.freed_time = freed.freed_time;
  buffer.allocation.freed_stack = freed.freed_stack;
  level.emplace(freed.address, buffer);
  set_poisoned(buffer, true);
  free_order_.push_back(buffer.allocation);
  if (free_order_.size() <= kMaxFreedCount) return;
  const trace::Allocation oldest = free_order_.front();
  free_order_.pop_front();
  Level& oldest_level = get_level(oldest.kind);
  const auto entry = oldest_level.find(oldest.address);
  if (entry != oldest_level.end() && entry->second.allocation.freed_time == oldest.freed_time)
    erase_buffer(oldest_level, entry);
}

void BufferMap::erase_freed_buffers(uint64_t address, uint64_t size) {
  erase_overlaps(allocations_, address, address + size, true);
}

const Buffer* BufferMap::find_in_level(const Level& level, uint64_t address) {
  const auto next = level.upper_bound(address);
  if (next == level.begin()) return nullptr;
  const Buffer& buffer = std::prev(next)->second;
  return address < buffer.get_padded_end() ? &buffer : nullptr;
}

const Buffer* BufferMap::find_live_allocation(uint64_t address) const {
  const Buffer* buffer = find_in_level(allocations_, address);
  return buffer != nullptr && !buffer->is_freed() ? buffer : nullptr;
}

bool BufferMap::overlaps_freed_buffer(uint64_t address, uint64_t size) const {
  const Buffer* first = find_in_level(allocations_, address);
  if (first != nullptr && first->is_freed()) return true;
  return std::any_of(allocations_.lower_bound(address), allocations_.lower_bound(address + size),
                     [](const auto& entry) { return entry.second.is_freed(); });
}

PointerBounds BufferMap::merge_neighbors(const Buffer& buffer) const {
  // More can be mapped next to it at any time, even while a kernel runs.
  PointerBounds result{
      buffer, {buffer.allocation.address, buffer.get_end()}, buffer.allocation.kind != MemoryKind::mapped};
  int count = 0;
  for (const Buffer* next = nullptr;
       count < kMaxMergedCount && (next = find_live_allocation(result.bounds.end)) != nullptr &&
       is_partial_mapping(*next);
       ++count)
    result.bounds.end = next->get_end();
  for (const Buffer* previous = nullptr;
       count < kMaxMergedCount && (previous = find_live_allocation(result.bounds.begin - 1)) != nullptr &&
       is_partial_mapping(*previous);
       ++count)
    result.bounds.begin = previous->allocation.address;
  result.is_complete &= count < kMaxMergedCount;
  return result;
}

std::optional<PointerBounds> BufferMap::find_bounds(uint64_t pointer, bool is_capturing) const {
  const Level* level = &tensors_;
  const Buffer* buffer = find_in_level(tensors_, pointer);
  const bool is_tensor_ignored = buffer != nullptr && buffer->is_reused_silently && !is_capturing;
  if (buffer == nullptr || is_tensor_ignored) buffer = find_in_level(*(level = &allocations_), pointer);
  if (buffer == nullptr) return std::nullopt;
  const uint64_t end = buffer->is_freed() ? buffer->allocation.address : buffer->get_end();
  PointerBounds result = is_partial_mapping(*buffer) ? merge_neighbors(*buffer)
                                                     : PointerBounds{*buffer, {buffer->allocation.address, end}};
  result.buffer.is_opaque_pool |= is_tensor_ignored;
  if (is_partial_mapping(*buffer)) return result;

  // Far into the padding, it may be a pointer before the next buffer, as for indices that start at 1.
  result.is_complete = buffer->is_freed() ? pointer < buffer->get_end() : pointer <= buffer->get_end();
  // A graph can have several buffers at one address, and only the latest is known.
  result.is_complete &= is_capturing || !buffer->is_reused_silently;
  if (pointer != buffer->allocation.address) return result;
  // Without padding, one pointer is both the end of a buffer and the beginning of the next.
  const Buffer* previous = find_in_level(*level, pointer - 1);
  if (previous != nullptr && !previous->is_freed() && previous->padding == 0)
    result.bounds.begin = previous->allocation.address;
  return result;
}

std::optional<Buffer> BufferMap::find_poisoning_buffer(uint64_t address, uint64_t size, uint64_t time) const {
  const auto is_poisoning = [&](const Buffer& buffer) {
    const code::Bounds range = get_poisoned_range(buffer);
    const uint64_t begin_time = buffer.is_freed() ? buffer.allocation.freed_time : buffer.allocation.allocated_time;
    return range.begin < address + size && address < range.end && begin_time <= time;
  };
  for (const Level* level : {&tensors_, &allocations_}) {
    const Buffer* buffer = find_in_level(*level, address);
    if (buffer != nullptr && is_poisoning(*buffer)) return *buffer;
  }
  for (const auto& [buffer, end_time] : history_ | std::views::reverse) {
    if (end_time >= time && is_poisoning(buffer)) return buffer;
  }
  return std::nullopt;
}

std::optional<Buffer> BufferMap::find_buffer_at_time(uint64_t address, uint64_t time) const {
  const auto holds_address = [&](const Buffer& buffer) {
    return address - buffer.allocation.address < buffer.allocation.size && !buffer.is_freed() &&
           buffer.allocation.allocated_time <= time;
  };
  if (const Buffer* tensor = find_in_level(tensors_, address); tensor != nullptr && holds_address(*tensor))
    return *tensor;
  for (const auto& [buffer, end_time] : history_ | std::views::reverse) {
    if (end_time >= time && holds_address(buffer)) return buffer;
  }
  const Buffer* allocation = find_live_allocation(address);
  return allocation != nullptr && holds_address(*allocation) ? std::optional(*allocation) : std::nullopt;
}

}  // namespace cuwarden::agent::sanitize
