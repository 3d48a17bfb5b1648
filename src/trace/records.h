// The records that an agent writes. They are trivially copyable, with the same bytes in shared memory and in a
// Snapshot.
// Times are CLOCK_MONOTONIC nanoseconds. An Id of 0 means none.
// Incidents store the enumerators' values, so never change or reuse one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

#include "core/dim3.h"
#include "core/parameter.h"

namespace cuwarden::trace {

using Id = uint32_t;

template <size_t N>
struct FixedString {
  std::array<char, N> chars{};

  FixedString() = default;
  FixedString(std::string_view text) { text.copy(chars.data(), N); }
  std::string_view get_view() const {
    const std::string_view buffer(chars.data(), N);
    return buffer.substr(0, buffer.find('\0'));
  }
};
using CallName = FixedString<40>;  // a driver function, without its _v2 or _ptsz

enum class DumpState : uint32_t {
  disabled = 0,
  enabled = 1,
  writing = 2,
  written = 3,
  lost = 4,  // drained, but could not be stored
};

enum class DumpDisabledReason : uint32_t {
  none = 0,
  by_option = 1,
  old_driver = 2,
  mps = 3,
  nvidia_tool = 4,
  user_settings = 5,
  unsupported = 6,
};

// Why the agent terminated its process after a fault: the results of queued work could have become visible.
enum class TerminationReason : uint32_t { none = 0, peers = 1, polled_memory = 2 };

struct Context {
  Id id = 0;
  int32_t ordinal = 0;  // the CUDA device ordinal in this process
  std::array<uint8_t, 16> uuid{};
  FixedString<16> pci;  // "0000:3b:00.0"
  FixedString<64> name;
  uint64_t total_memory = 0;
  bool watchdog = false;
};

enum class OperationKind : uint8_t {
  launch = 0,
  graph_launch = 1,  // `graph` selects the nodes
  copy = 2,
  set = 3,
  host_function = 4,
  capture_begin = 5,
  capture_end = 6,
  signal = 7,         // a stream write or a semaphore
  external_wait = 8,  // for a memory word or a semaphore
};

// An operation queued on a stream, or a graph node. A launch's argument bytes follow it.
struct Operation {
  uint64_t sequence = 0;  // increases with each operation of the process
  uint64_t time = 0;
  OperationKind kind = OperationKind::launch;
  bool cooperative = false;
  bool clustered = false;
  Id context = 0;
  Id stream = 0;
  Id stack = 0;
  Id graph = 0;  // an executable graph
  Id kernel = 0;
  uint32_t thread = 0;
  uint32_t shared_bytes = 0;  // dynamic shared memory
  Dim3 grid{};
  Dim3 block{};
  uint64_t number = 0;  // 1-based launch number of the kernel or replay number of the graph; for a node, its ID
  uint64_t destination = 0;
  uint64_t source = 0;
  uint64_t bytes = 0;
};

enum class MemoryKind : uint8_t {
  device = 0,
  pool = 1,  // stream-ordered
  managed = 2,
  pinned = 3,
  registered = 4,  // the program's own host memory, pinned later
  mapped = 5,      // cuMemMap
  imported = 6,    // another process's, through IPC
  tensor = 7,      // one PyTorch tensor's storage, under --guard
  pageable = 8,    // ordinary host memory that a graph's copy node uses
};

struct Allocation {
  uint64_t address = 0;  // 0 in an unused slot
  uint64_t size = 0;
  uint64_t allocated_time = 0;
  uint64_t freed_time = 0;  // for a stream-ordered free, when it was queued
  Id allocated_stack = 0;
  Id freed_stack = 0;
  Id context = 0;
  MemoryKind kind = MemoryKind::device;
};

// Counts of allocations and frees under --guard.
struct GuardCounts {
  uint64_t guarded = 0;    // next to unmapped space
  uint64_t in_slabs = 0;   // between canaries only
  uint64_t unguarded = 0;  // forwarded to the driver
  uint64_t unmapped = 0;   // frees after which a stale pointer faults
  uint64_t reused = 0;     // frees after which it does not

  // Why buffers are `unguarded`. For the remainder, a virtual memory call failed.
  uint64_t for_transports = 0;     // allocated by NCCL, NVSHMEM or cuFile, or where RDMA cannot use guarded memory
  uint64_t unsupported_kind = 0;   // managed, cuMemMap, graph or special pool memory
  uint64_t in_framework_pool = 0;  // tensors from PyTorch's allocator, or its segments if no tensors are visible

  uint64_t required_budget = 0;  // the --guard-budget, in bytes, with which `in_slabs` would be 0
  uint64_t moved_to_host = 0;    // live buffers whose GPU memory was released
  uint64_t ipc_exported = 0;     // buffers that were given an IPC handle, other than by an MPI transport
  uint64_t ipc_opened = 0;       // those among them that another process opened

  GuardCounts& operator+=(const GuardCounts& other) {
    using Counts = GuardCounts;
    for (const auto member :
         {&Counts::guarded, &Counts::in_slabs, &Counts::unguarded, &Counts::unmapped, &Counts::reused,
          &Counts::for_transports, &Counts::unsupported_kind, &Counts::in_framework_pool, &Counts::moved_to_host,
          &Counts::ipc_exported, &Counts::ipc_opened}) {
      this->*member += other.*member;
    }
    required_budget = std::max(required_budget, other.required_budget);
    return *this;
  }
};

struct FailedCall {
  uint64_t time = 0;
  uint64_t bytes = 0;     // the requested size of an allocation
  uint64_t sequence = 0;  // of the rejected operation
  int32_t error = 0;      // a CUresult
  Id context = 0;
  Id stack = 0;
  uint32_t thread = 0;
  CallName call;
};

struct RejectedLaunch {
  int32_t error = 0;  // a CUresult
  CallName call;
  Operation launch;
};

// The driver rejected the free of a buffer that was already freed.
struct DoubleFree {
  Allocation buffer;  // with the first free
  uint64_t time = 0;
  Id stack = 0;
  CallName call;
};

// A graph was replayed while one of its nodes held a pointer into a buffer freed since the graph was instantiated.
struct StalePointer {
  Operation node;
  Operation replay;
  uint32_t parameter = 0;  // of a kernel node, from 0
  uint64_t pointer = 0;
  Allocation buffer;
};

// Why --slice did not keep a launch within its budget.
enum class SliceFailureReason : uint32_t {
  underestimated = 0,
  long_blocks = 1,
  no_ptx = 2,
  cooperative = 3,
  clusters = 4,
  waits = 5,
  function_pointers = 6,
  in_graph = 7,
  unsupported = 8,
};

// A launch, slice or replay that exceeded the budget of --slice or, with no budget, approached the watchdog timeout.
struct LongLaunch {
  Operation launch;
  uint64_t duration = 0;
  uint64_t budget = 0;
  SliceFailureReason reason = SliceFailureReason::underestimated;
};

// Counts of the agent's changes to the program's GPU code.
struct RewriteCounters {
  uint64_t instrumented_kernels = 0;  // with exit barriers; see code/transform/exit_barrier.h
  uint64_t uninstrumented_kernels = 0;
  uint64_t uninstrumented_modules = 0;  // their kernels are in neither count
  uint64_t slices = 0;
  uint64_t slice_candidates = 0;  // launches and graph replays under --slice
  uint64_t slice_overruns = 0;    // those that were measured to exceed its budget
};

// A write next to a guarded buffer that stayed in mapped memory, and so raised no fault.
struct CorruptedCanary {
  Allocation buffer;
  uint64_t address = 0;         // of the first byte that changed
  uint64_t bytes = 0;           // from there to the last changed byte
  uint64_t clean_sequence = 0;  // the write came from an operation after this one, and before `found_time`
  uint64_t found_time = 0;
  bool buffer_uncertain = false;  // other buffers used the same slot since the last successful canary check
};

// Why --verify-kernels ran a sampled launch only once.
enum class SkipReason : uint32_t {
  external_memory = 0,
  unreachable_memory = 1,
  no_memory = 2,
  calls_printf = 3,
  device_runtime = 4,
  surfaces = 5,
  insufficient_memory = 6,
  not_drained = 7,
  capture = 8,
  long_running = 9,
  unreadable = 10,
  driver_error = 11,
  trace_incomplete = 12,  // the table of allocations may lack entries
  kernel_timeout = 13,
  reason_count = 14,  // sizes VerificationCounters::skipped; a new reason takes this value
};

struct VerificationCounters {
  uint64_t checked = 0;
  uint64_t differed = 0;     // among those checked
  uint64_t unexplained = 0;  // mismatches with NondeterminismSource::none
  std::array<uint64_t, static_cast<size_t>(SkipReason::reason_count)> skipped{};
  uint64_t graph_replays = 0;  // their kernels are never sampled

  VerificationCounters& operator+=(const VerificationCounters& other) {
    checked += other.checked;
    differed += other.differed;
    unexplained += other.unexplained;
    graph_replays += other.graph_replays;
    for (size_t reason = 0; reason < skipped.size(); ++reason) skipped[reason] += other.skipped[reason];
    return *this;
  }
};

struct SanitizerChecks {
  bool memory = false;
  bool uninit = false;

  bool is_any_enabled() const { return memory || uninit; }
};

// Why --sanitize ran a launch unchanged.
enum class UncheckedReason : uint32_t {
  over_budget = 0,               // --sanitize-budget
  not_selected = 1,              // --sanitize-kernels
  gpu_busy = 2,                  // loading the variant would have waited for work that may never end
  unsupported_architecture = 3,  // also code that the driver regenerates from that of another GPU
  no_code = 4,                   // the agent did not see its module being loaded
  unsupported_code = 5,
  device_launch = 6,  // it launches kernels, or takes the address of a function
  no_resources = 7,   // registers, parameter space or memory
  communication = 8,  // NCCL's and NVSHMEM's own kernels
  driver_error = 9,
  graph_update = 10,  // a graph node that the agent could not replace
  reason_count = 11,  // a new reason takes this value
};

// Each kernel node counts as a launch at each replay of its graph.
struct SanitizerCounters {
  uint64_t checked_launches = 0;
  std::array<uint64_t, static_cast<size_t>(UncheckedReason::reason_count)> unchecked_launches{};
  uint64_t instrumented_kernels = 0;
  uint64_t instrumentation_time = 0;
  // Among the checked launches.
  uint64_t bulk_copy_launches = 0;  // the kernel also copies with the tensor memory accelerator, which is not checked
  uint64_t pooled_launches = 0;     // a pointer led into a framework's pool whose tensors the agent cannot see
  // For `uninit`: new device buffers that got kUninitializedWord, and those whose reads are therefore not checked.
  uint64_t filled_buffers = 0;
  uint64_t unfilled_buffers = 0;
  uint64_t device_heap_processes = 0;  // that checked a module which calls malloc, so some freed memory is not checked

  SanitizerCounters& operator+=(const SanitizerCounters& other) {
    using Counters = SanitizerCounters;
    for (const auto member :
         {&Counters::checked_launches, &Counters::instrumented_kernels, &Counters::instrumentation_time,
          &Counters::bulk_copy_launches, &Counters::pooled_launches, &Counters::filled_buffers,
          &Counters::unfilled_buffers, &Counters::device_heap_processes}) {
      this->*member += other.*member;
    }
    for (size_t reason = 0; reason < unchecked_launches.size(); ++reason)
      unchecked_launches[reason] += other.unchecked_launches[reason];
    return *this;
  }
};

// How much the checking options covered, summed over a job's processes.
struct Coverage {
  GuardCounts guard;
  VerificationCounters verification_counters;
  uint64_t slice_candidates = 0;
  uint64_t slice_overruns = 0;
  SanitizerCounters sanitizer;
};

// The feature of a kernel's code that allows its results to differ between runs.
enum class NondeterminismSource : uint32_t { none = 0, atomics = 1, clock = 2, position = 3, polling = 4 };

// The store of a non-atomic read-modify-write (code/analysis/read_modify_write.h).
struct NonAtomicUpdate {
  uint32_t section = 0;  // of the cubin; 0 if there is no such store
  uint64_t offset = 0;
  bool shared = false;  // static analysis shows that several threads can use the same address
};

// A launch was run several times from the same memory contents, and its first two results differed.
struct ResultMismatch {
  Operation launch;
  Allocation buffer;
  FixedString<128> variable;         // mangled name, if the buffer is a module variable
  uint32_t argument = 0;             // 1-based index of the first argument that points into the buffer
  uint64_t address = 0;              // of the first 4-byte word that differed
  std::array<uint32_t, 2> values{};  // of that word
  uint64_t word_count = 0;           // words that differed
  bool all_counted = false;
  uint32_t run_count = 0;
  uint32_t distinct_result_count = 0;
  uint32_t majority_count = 0;  // runs that gave the most common result
  NondeterminismSource nondeterminism_source = NondeterminismSource::none;
  NonAtomicUpdate update;
};

enum class AccessKind : uint8_t { read = 0, write = 1, atomic = 2 };
enum class CheckedSpace : uint8_t { global = 0, shared = 1, stack = 2 };
enum class AccessError : uint8_t {
  bounds = 0,         // outside its bounds, or in a freed buffer
  uninitialized = 1,  // a load or an atomic used memory that nothing had written
  // The instruction is a 32-bit multiplication or shift whose result wrapped, and is added into the address of an
  // access to `buffer`. `address` is the exact result, and `width` the bytes that each unit of it adds to the address.
  index_overflow = 2,
};

// An invalid instruction. --sanitize records each once, with the details of one thread.
struct InvalidAccess {
  Operation launch;      // for a graph's node, `graph` is set and `number` counts the replays
  uint32_t section = 0;  // of the kernel's cubin
  uint64_t offset = 0;
  AccessKind access = AccessKind::read;
  CheckedSpace space = CheckedSpace::global;
  uint32_t width = 0;
  uint64_t address = 0;
  Dim3 thread{};
  Dim3 block{};
  // Its `freed_time` is set for a use after free. In shared memory and on the stack it has only a size, and `address`
  // is the signed distance from its beginning.
  Allocation buffer;
  FixedString<128> variable;  // mangled name, if the buffer is a module variable
  uint32_t argument = 0;      // 1-based index of the argument that holds the pointer; 0 if none is known to
  // The code shows that the pointer came from `buffer`, or that this shared array is meant. Otherwise `buffer` is the
  // one whose padding or freed memory holds `address`, or all of the block's shared memory.
  bool is_origin_known = false;
  AccessError error = AccessError::bounds;
  uint64_t count = 0;  // of this instruction's invalid accesses, over all threads and launches; updated in place
};

// A kernel that --sanitize cannot instrument. It is no anomaly.
struct UncheckedKernel {
  Id kernel = 0;
  UncheckedReason reason = UncheckedReason::unsupported_code;
};

// A problem that the agent detected itself.
using Diagnostic =
    std::variant<StalePointer, LongLaunch, CorruptedCanary, ResultMismatch, DoubleFree, InvalidAccess, UncheckedKernel>;

}  // namespace cuwarden::trace
