// Writes a trace from any number of threads. It never throws and never waits for a reader. When out of space, it drops
// the record and sets Header::truncated.
#pragma once

#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "core/bytes.h"
#include "core/round_up.h"
#include "trace/layout.h"

namespace cuwarden::trace {

uint64_t read_monotonic_clock();

class Writer {
 public:
  // Creates `path` atomically, with an initialized header. Returns null on failure.
  static std::unique_ptr<Writer> create_file(const std::string& path, int driver_version);
  Writer(const Writer&) = delete;
  ~Writer();

  Header& get_header() { return layout_->header; }

  // Sets the operation's sequence.
  void add_operation(Operation& operation, Bytes arguments = {});
  // The same, but `write_arguments(destination)` writes up to `max_argument_bytes` directly into the record, and
  // returns the byte count.
  void add_operation(Operation& operation, size_t max_argument_bytes, const auto& write_arguments) {
    const uint64_t position = push_record(layout_->operations, get_header().operations, operations_, operation,
                                          max_argument_bytes, write_arguments);
    operation.sequence = compute_sequence(position);
  }
  void add_graph_node(const Operation& node, Bytes arguments = {});
  void add_failure(const FailedCall& failure);
  void add_freed_allocation(const Allocation& allocation);
  // Returns the latest free of a buffer that began at `address`, if the ring still holds it.
  std::optional<Allocation> find_last_freed_allocation(uint64_t address);
  // Returns the stored alternative, for updates in place, or null if the log is full.
  void* add_diagnostic(const Diagnostic& diagnostic);

  // Appends an entry to the definition log. Returns its Id, or 0 if the log is full.
  Id append_definition(EntryKind kind, std::initializer_list<Bytes> parts);
  KernelEntry& get_kernel_entry(Id id);
  std::string_view get_kernel_name(Id id);

  // Returns a never-used slot in the table of live allocations, or null if out of space.
  Allocation* reserve_allocation_slot();

 private:
  Writer(std::string path, Layout* layout) : path_(std::move(path)), layout_(layout) {}

  // The bytes of a region that have storage. Accessing more would raise SIGBUS on a full file system.
  using CommittedSize = std::atomic<size_t>;
  [[gnu::cold]] bool commit_storage(const void* region, size_t region_size, CommittedSize& committed_size,
                                    size_t required_size);

  template <size_t N, class T>
  uint64_t push_record(Ring<N>& ring, RingHeader& ring_header, CommittedSize& committed_size, const T& record,
                       size_t max_tail_bytes, const auto& write_tail);

  std::string path_;
  Layout* layout_;
  const void* const first_thread_ = __builtin_thread_pointer();
  std::atomic<bool> has_multiple_writers_ = false;  // a single writer cannot be overtaken, so it skips the checksum
  std::mutex log_mutex_;
  std::array<size_t, 3> log_used_bytes_{};  // per quota
  std::mutex growth_mutex_;
  std::atomic<bool> out_of_space_ = false;
  CommittedSize failures_{}, freed_{}, operations_{}, graph_nodes_{}, log_{}, allocations_{};
};

template <size_t N, class T>
uint64_t Writer::push_record(Ring<N>& ring, RingHeader& ring_header, CommittedSize& committed_size, const T& record,
                             size_t max_tail_bytes, const auto& write_tail) {
  const size_t reserved_size =
      round_up(sizeof(RecordHeader) + sizeof record + std::min(max_tail_bytes, kMaxArgumentBytes), kRecordAlignment);
  if (__builtin_thread_pointer() != first_thread_ && !has_multiple_writers_) has_multiple_writers_ = true;
  const uint64_t position = ring_header.position.fetch_add(reserved_size, std::memory_order_acq_rel);
  const size_t end = position % N + reserved_size;
  if (end > committed_size.load(std::memory_order_acquire) &&
      !commit_storage(ring.data(), ring.size(), committed_size, end))
    return position;

  auto* record_header = reinterpret_cast<RecordHeader*>(&ring[position % N]);
  auto* body = reinterpret_cast<std::byte*>(record_header + 1);
  std::memcpy(body, &record, sizeof record);
  const size_t size = sizeof record + write_tail(body + sizeof record);
  record_header->size = size;
  record_header->checksum = has_multiple_writers_ ? fold_checksum(sum_words({body, size})) : 0;
  record_header->stamp.store(~position, std::memory_order_release);
  // The cache lines of the next records are cold, and the driver's memory fences would wait for them.
  constexpr size_t kPrefetchDistance = 1024;
  for (size_t offset = std::max(reserved_size, kPrefetchDistance); offset < reserved_size + kPrefetchDistance;
       offset += kRecordAlignment) {
    __builtin_prefetch(reinterpret_cast<char*>(record_header) + offset, 1);
  }
  return position;
}

}  // namespace cuwarden::trace
