// The shared memory of one process: a sparse file whose storage is committed on demand. It has one writing agent and
// any number of readers. Only the build that wrote it reads it, so a change here needs only a new kVersion.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>
#include <span>

#include "trace/records.h"

namespace cuwarden::trace {

inline constexpr uint64_t kMagic = 0x6563617274777563;  // "cuwtrace"
inline constexpr uint32_t kVersion = 4;
inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr size_t kMaxArgumentBytes = 4096;

struct alignas(64) StreamSlot {
  std::atomic<Id> id;
  Id context;
  uint64_t handle;
  std::atomic<uint64_t> queued;
  std::atomic<uint64_t> completed;
  std::atomic<uint64_t> progress_time;
  std::atomic<uint64_t> next_marker;
  std::atomic<bool> running;
};

enum class ThreadState : uint32_t { outside, in_driver, waiting };

struct alignas(64) ThreadSlot {
  std::atomic<uint32_t> tid;  // 0 in an unused slot
  std::atomic<ThreadState> state;
  std::atomic<uint64_t> call_start_time;
  std::atomic<Id> stack;
  CallName call;
};

// A ring holds variable-sized records and overwrites the oldest. A record's position is the total of all bytes reserved
// before it. The writer stores `stamp` last, so a record is complete if its stamp matches its position.
inline constexpr size_t kRecordAlignment = 64;
inline constexpr size_t kMaxRecordBytes = 8192;

struct RecordHeader {
  std::atomic<uint64_t> stamp;  // the complement of the record's position
  uint32_t size;                // of the payload
  uint32_t checksum;  // detects a writer that stalled for a full ring cycle and overwrote later records; 0 if unused
};

inline uint64_t sum_words(std::span<const std::byte> bytes) {
  uint64_t sum = 0;
  for (; bytes.size() >= sizeof sum; bytes = bytes.subspan(sizeof sum)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    sum += word;
  }
  for (const std::byte byte : bytes) sum += static_cast<uint8_t>(byte);
  return sum;
}

constexpr uint32_t fold_checksum(uint64_t sum) { return sum * 0x9e3779b97f4a7c15 >> 32; }

constexpr uint64_t compute_sequence(uint64_t position) { return position / kRecordAlignment + 1; }

struct alignas(64) RingHeader {
  std::atomic<uint64_t> position;
};

// The last record extends past the capacity instead of wrapping.
template <size_t Capacity>
struct alignas(64) Ring : std::array<std::byte, Capacity + kMaxRecordBytes> {};

// The append-only definition log defines the Ids that other records refer to.
enum class EntryKind : uint32_t {
  process,       // the executable, then each argument, all NUL-terminated
  kernel,        // KernelEntry, Parameter[parameter_count], the name
  stack,         // StackEntry, uint64_t[native_frame_count], Id[python_frame_count]
  python_frame,  // int32_t line, the function, NUL, the file
  module,        // ModuleEntry, the path
  diagnostic,    // its index in Diagnostic as a uint64_t, then that alternative
};

struct EntryHeader {
  EntryKind kind;
  uint32_t size;  // of the payload; the next entry is aligned to 8 bytes
};

constexpr Id compute_entry_id(size_t offset) { return offset / 8 + 1; }
constexpr size_t compute_entry_offset(Id id) { return size_t{id - 1} * 8; }

struct KernelEntry {
  uint64_t launch_count;  // both counts are updated in place
  uint64_t rejected_count;
  uint64_t parameter_count;
  RejectedLaunch unretried_launch;  // updated in place; its `error` is 0 if there is none
  uint64_t unretried_argument_hash;
};

struct StackEntry {
  uint32_t native_frame_count;
  uint32_t python_frame_count;
};

struct ModuleEntry {
  uint64_t bias;
  uint64_t begin;
  uint64_t end;
};

struct Header {
  uint64_t magic;
  uint32_t version;
  int32_t pid;
  uint64_t start_time;
  int32_t driver_version;
  std::atomic<DumpState> dump;
  std::atomic<DumpDisabledReason> dump_disabled_reason;
  std::atomic<TerminationReason> termination_reason;
  std::atomic<bool> truncated;
  std::atomic<bool> has_internal_error;
  std::atomic<uint64_t> heartbeat;
  std::atomic<uint64_t> fault_time;
  std::atomic<int32_t> fault_error;
  std::atomic<Id> fault_context;
  std::atomic<uint64_t> rejected_launches;
  std::atomic<uint64_t> failed_calls;
  std::atomic<uint64_t> diagnostic_count;
  RewriteCounters rewrite_counters;            // updated in place
  VerificationCounters verification_counters;  // updated in place
  SanitizerCounters sanitizer_counters;        // updated in place
  std::atomic<uint64_t> log_size;
  std::atomic<uint64_t> allocation_slot_count;  // high-water mark
  GuardCounts guard;
  RingHeader failures, freed, operations, graph_nodes;
  std::array<Context, 64> contexts;
  std::array<StreamSlot, 1024> streams;
  std::array<ThreadSlot, 512> threads;
};

struct Layout {
  Header header;
  Ring<kMiB / 16> failures;
  Ring<kMiB> freed;
  Ring<2 * kMiB> operations;
  Ring<16 * kMiB> graph_nodes;
  alignas(64) std::array<std::byte, 64 * kMiB> log;
  std::array<Allocation, size_t{1} << 22> allocations;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free, "other processes read these atomics");
static_assert(sizeof(StreamSlot) == 64 && sizeof(ThreadSlot) == 64, "one cache line each");
static_assert(sizeof(RecordHeader) + sizeof(Operation) + kMaxArgumentBytes <= kMaxRecordBytes);

}  // namespace cuwarden::trace
