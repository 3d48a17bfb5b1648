// The buffers that accesses are checked against: what the driver allocated, the tensors within that, and both for a
// while after they are freed. It calls nothing, and needs an outside lock.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "code/transform/probe_data.h"
#include "trace/records.h"

namespace cuwarden::agent::sanitize {

struct Buffer {
  trace::Allocation allocation;  // `freed_time` is set once it is freed
  uint64_t padding = 0;          // bytes after it that belong to no buffer
  // Of a graph or a private pool, which uses the memory again without an allocation that the agent sees.
  bool is_reused_silently = false;
  bool is_opaque_pool = false;  // a framework divides it into tensors that the agent cannot see

  uint64_t get_end() const { return allocation.address + allocation.size; }
  uint64_t get_padded_end() const { return get_end() + padding; }
  bool is_freed() const { return allocation.freed_time != 0; }
};

// What the accesses through one pointer may touch.
struct PointerBounds {
  Buffer buffer;
  code::Bounds bounds{};    // empty if the buffer is freed
  bool is_complete = true;  // otherwise there may be more valid memory next to `bounds`
};

class BufferMap {
 public:
  // Drops the buffers that the new one overlaps.
  void add_buffer(const Buffer& buffer);
  // `freed` has the address and kind of a buffer, and the time and stack of its free. Unless it is a tensor, it also
  // has the time of its allocation.
  void free_buffer(const trace::Allocation& freed);
  // Under a budget, most tensors are freed before a launch is checked. The queries below see a deferred one only after
  // add_deferred_tensors(), and never if it is freed before that.
  void defer_tensor(const Buffer& tensor);
  void add_deferred_tensors();
  // Drops the freed buffers that overlap the range.
  void erase_freed_buffers(uint64_t address, uint64_t size);

  // A pointer just past a buffer's end belongs to it. The tensors of a private pool count only during a capture: later,
  // replays and their outputs use the pool without its allocator.
  std::optional<PointerBounds> find_bounds(uint64_t pointer, bool is_capturing) const;

  // The buffer whose padding or freed memory held a byte of the range at `time`.
  std::optional<Buffer> find_poisoning_buffer(uint64_t address, uint64_t size, uint64_t time) const;

  // The tensor, or else the allocation, that held `address` at `time`.
  std::optional<Buffer> find_buffer_at_time(uint64_t address, uint64_t time) const;

  bool overlaps_freed_buffer(uint64_t address, uint64_t size) const;
  // The driver's allocation that now holds `address`.
  const Buffer* find_live_allocation(uint64_t address) const;
  uint64_t get_peak_size() const { return peak_size_; }  // of the driver's allocations

  // Padding and freed buffers, sorted. Those that would not fit a poison table are left out.
  std::span<const code::Bounds> get_poisoned_ranges() const { return poisoned_; }
  bool has_omitted_ranges() const { return omitted_range_count_ != 0; }
  uint64_t get_version() const { return version_; }  // changes with those ranges

 private:
  using Level = std::map<uint64_t, Buffer>;

  Level& get_level(trace::MemoryKind kind) { return kind == trace::MemoryKind::tensor ? tensors_ : allocations_; }
  static const Buffer* find_in_level(const Level& level, uint64_t address);
  PointerBounds merge_neighbors(const Buffer& buffer) const;
  void erase_overlaps(Level& level, uint64_t begin, uint64_t end, bool is_freed_only = false);
  Level::iterator erase_buffer(Level& level, Level::iterator position);
  void set_poisoned(const Buffer& buffer, bool is_poisoned);

  Level allocations_, tensors_;
  std::vector<Buffer> deferred_tensors_;
  std::vector<code::Bounds> poisoned_;
  size_t omitted_range_count_ = 0;
  std::deque<trace::Allocation> free_order_;
  // Kernels that were queued before a change find the buffers of their time here.
  struct PastBuffer {
    Buffer buffer;
    uint64_t end_time;
  };
  std::deque<PastBuffer> history_;
  uint64_t time_ = 0;  // of the latest change
  uint64_t version_ = 1;
  uint64_t live_size_ = 0, peak_size_ = 0;
};

}  // namespace cuwarden::agent::sanitize
