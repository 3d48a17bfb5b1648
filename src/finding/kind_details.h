// The fields that only some findings have. A Kind does not determine the alternative: use_after_free has FaultDetails
// for a fault, and FreedBufferDetails for a stale graph. To add one, extend KindDetails and report/json.cpp.
#pragma once

#include <variant>
#include "base/recovery_action.h"
#include "finding/descriptions.h"

namespace cuwarden::finding {

enum class AccessType { read, write, atomic };

inline constexpr auto kAccessTypeNames = std::to_array<EnumName<AccessType>>({
    {AccessType::read, "read"},
    {AccessType::write, "write"},
    {AccessType::atomic, "atomic"},
});

// One memory access by a GPU thread. Its code location and launch are not part of it.
struct MemoryAccess {
  std::optional<AccessType> type;
  std::optional<uint32_t> width;  // in bytes
  std::optional<Dim3> block;
  std::optional<Dim3> thread;
  std::optional<uint64_t> address;
};

// What detected a fault. A canary detects a write only afterwards.
enum class Detector { hardware, canary, sanitizer };

inline constexpr auto kCheckedSpaceNames = std::to_array<EnumName<trace::CheckedSpace>>({
    {trace::CheckedSpace::global, "global"},
    {trace::CheckedSpace::shared, "shared"},
    {trace::CheckedSpace::stack, "stack"},
});

// The result of a 32-bit multiplication or shift that overflowed.
struct OverflowedIndex {
  uint64_t exact_value = 0;
  int64_t wrapped_value = 0;
  uint32_t element_size = 0;  // the bytes that each unit of the index adds to the address
};

// An invalid access, a failed assertion or a trap. For the last two, `access` has only the block and the thread.
struct FaultDetails {
  Detector detector = Detector::hardware;
  MemoryAccess access;
  std::optional<Buffer> buffer;
  std::string assertion;

  // These are for Detector::sanitizer. In shared memory and on the stack, `buffer` has only a size and an offset.
  std::optional<trace::CheckedSpace> space;
  uint64_t count = 0;             // of invalid accesses at this location, in this process
  std::string fault_fingerprint;  // of the GPU fault that the access then caused, which is no separate finding
  std::optional<OverflowedIndex> overflowed_index;  // for Kind::index_overflow, whose address and offset are unknown
};

// A freed buffer that was freed again, or that a replayed graph points into.
struct FreedBufferDetails {
  Buffer buffer;
};

// Fingerprints hash these names.
enum class MismatchCause { race, hardware, atomics, clock, sm_id, polling };

inline constexpr auto kMismatchCauseNames = std::to_array<EnumName<MismatchCause>>({
    {MismatchCause::race, "race"},
    {MismatchCause::hardware, "hardware"},
    {MismatchCause::atomics, "atomics"},
    {MismatchCause::clock, "clock"},
    {MismatchCause::sm_id, "sm-id"},
    {MismatchCause::polling, "polling"},
});

struct NondeterminismDetails {
  uint64_t address = 0;
  Buffer buffer;
  std::array<uint32_t, 2> values{};  // of two runs, at `address`
  MismatchCause cause = MismatchCause::race;
  bool can_be_uninitialized_read = false;  // nothing in the evidence distinguishes a race from one
};

// The GPU threads of a hung kernel that are at one location.
struct GpuThreadGroup {
  uint64_t thread_count = 0;
  std::string activity;  // "spinning", "at-barrier"...
  Frame location;
  std::optional<Dim3> block;  // of the first of them
  std::optional<Dim3> thread;
};

struct HostThread {
  uint32_t tid = 0;
  std::string state;  // "in cuCtxSynchronize for 30 s"
  Frames stack;
};

struct HangDetails {
  std::optional<Dim3> divergent_block;  // both are set if a single thread blocks the others
  std::optional<Dim3> divergent_thread;
  std::vector<GpuThreadGroup> thread_groups;
  std::vector<HostThread> host_threads;
};

// A consumer of GPU memory: a call site of this process, or another process.
struct MemoryConsumer {
  uint64_t bytes = 0;
  uint64_t allocation_count = 0;
  std::optional<Framework> slab_owner;
  Frames allocated_at;
  std::optional<int> pid;
  std::string command;
};

// For an allocation failure or a leak.
struct MemoryUsageDetails {
  std::vector<MemoryConsumer> consumers;  // the largest first
};

// For an Xid, a lost GPU or a failed self-test.
struct HardwareDetails {
  std::optional<int> xid;
  std::string pci;
  std::optional<RecoveryAction> action;
  uint64_t log_line_count = 0;
  bool is_redundant = false;  // an Xid that only confirms an earlier finding; the notes list it
};

using KindDetails = std::variant<std::monostate, FaultDetails, FreedBufferDetails, NondeterminismDetails, HangDetails,
                                 MemoryUsageDetails, HardwareDetails>;

}  // namespace cuwarden::finding
