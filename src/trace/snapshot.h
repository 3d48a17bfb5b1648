// The contents of a trace, as plain data that does not refer to the file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trace/records.h"

namespace cuwarden::trace {

struct Stream {
  Id id = 0;
  Id context = 0;
  uint64_t handle = 0;         // 1 is the legacy default stream, 2 a per-thread one
  uint64_t queued = 0;         // the sequence of its last operation
  uint64_t completed = 0;      // the sequence of the last one known to have finished
  uint64_t progress_time = 0;  // when it last completed an operation, or became busy
  bool running = false;        // from the last driver query, made every 50 ms; new work sets it immediately
  uint64_t next_marker = 0;    // if not 0, the operation with this sequence was unfinished at that query
};

// A live host thread that has used CUDA.
struct Thread {
  uint32_t tid = 0;
  bool in_driver = false;
  bool waiting = false;  // the call waits for the GPU
  std::string call;      // the current call, or else the last one
  uint64_t call_start_time = 0;
  Id stack = 0;
};

// The part of a trace that is cheap enough to poll.
struct Status {
  int pid = 0;
  uint64_t start_time = 0;
  int driver_version = 0;  // 13000 for CUDA 13.0
  DumpState dump = DumpState::disabled;
  DumpDisabledReason dump_disabled_reason = DumpDisabledReason::none;
  TerminationReason termination_reason = TerminationReason::none;
  bool truncated = false;           // the trace is full, so some names, stacks or allocations are missing
  bool has_internal_error = false;  // the agent abandoned an operation after an exception
  uint64_t heartbeat = 0;  // time of the agent's last stream poll; stops if the process or the driver is frozen
  // When a dump began, or a sticky error was first seen. Collect once `dump` is not DumpState::writing.
  uint64_t fault_time = 0;
  int fault_error = 0;  // the sticky CUresult; set about 30 ms after the dump, and never in a terminated process
  Id fault_context = 0;
  uint64_t rejected_launches = 0;
  uint64_t failed_calls = 0;
  uint64_t diagnostic_count = 0;  // each one notifies the monitor; excludes UncheckedKernel
  RewriteCounters rewrite_counters;
  GuardCounts guard;
  VerificationCounters verification_counters;
  SanitizerCounters sanitizer_counters;
  std::vector<Context> contexts;
  std::vector<Stream> streams;
  std::vector<Thread> threads;
};

struct Kernel {
  std::string name;  // mangled; empty if the driver query failed
  std::vector<Parameter> parameters;
  uint64_t launch_count = 0;  // includes rejected launches
  uint64_t rejected_count = 0;
  std::optional<RejectedLaunch> unretried_launch;  // the first rejected launch that the program did not retry
};

struct PythonFrame {
  std::string function;
  std::string file;
  int line = 0;
};

// Both lists have the innermost frame first.
struct Stack {
  std::vector<uint64_t> return_addresses;  // starts at the driver's caller
  std::vector<PythonFrame> python;
  size_t module_count = SIZE_MAX;  // the size of Snapshot::modules when the stack was recorded
};

// A loaded ELF file that contains a frame of some stack.
struct HostModule {
  std::string path;
  uint64_t bias = 0;  // runtime address minus link-time address
  uint64_t begin = 0;
  uint64_t end = 0;
};

struct OperationRecord : Operation {
  std::vector<std::byte> arguments;  // laid out by Kernel::parameters; truncated at 4 KiB; empty if unknown
  bool finished = false;             // known to have completed without a fault
  bool rejected = false;             // the driver returned an error instead of queueing it
};

// The lists from rings hold the latest entries, oldest first.
struct Snapshot : Status {
  std::string executable;
  std::vector<std::string> command;
  std::map<Id, Kernel> kernels;
  std::map<Id, Stack> stacks;
  std::vector<HostModule> modules;
  std::vector<OperationRecord> operations;
  // A repeated `graph` and `number` is a node update. A replay used the latest version recorded before its `time`.
  std::vector<OperationRecord> graph_nodes;
  std::vector<Allocation> live;
  std::vector<Allocation> freed;
  std::vector<FailedCall> failures;
  std::vector<Diagnostic> diagnostics;
};

}  // namespace cuwarden::trace
