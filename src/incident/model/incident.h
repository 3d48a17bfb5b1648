// All the evidence about one job at one time. Self-contained: it needs neither the program nor its source.
#pragma once

#include <filesystem>

#include "dump/state.h"
#include "incident/model/job.h"
#include "incident/model/machine.h"
#include "symbols/frame.h"

namespace cuwarden::incident {

struct HostFrame : symbols::Frame {
  std::string module;  // empty for Python
  uint64_t offset = 0;

  bool operator==(const HostFrame&) const = default;
};

// Indices into Incident::frames, innermost first.
struct HostStack {
  std::vector<uint32_t> native;
  std::vector<uint32_t> python;
};

// The live allocations made by one stack.
struct CallSite {
  trace::Id stack = 0;
  trace::Id context = 0;
  uint64_t bytes = 0;
  uint64_t allocation_count = 0;
  uint64_t first_time = 0;
  uint64_t last_time = 0;
  trace::MemoryKind kind = trace::MemoryKind::device;
  bool ever_freed = false;  // according to the ring of freed allocations
};

// What the saved cubin and the rest of the trace add to a trace::InvalidAccess. An unknown member is empty or 0.
struct AccessEvidence {
  std::vector<symbols::Frame> frames;
  std::vector<std::byte> arguments;
  uint64_t capture_time = 0;  // this and the next are for a graph's node
  trace::Id replay_stack = 0;
};

// A process's trace, reduced to the records that are relevant to the failure. Of the live allocations, only those at or
// adjacent to a pointer of a kept launch or a faulting warp have more than an address and a size. `stacks` and
// `modules` are empty: `host_stacks` replaces them.
struct Process : trace::Snapshot {
  std::map<trace::Id, HostStack> host_stacks;
  std::map<uint32_t, HostStack> live_stacks;  // by thread id
  bool has_all_allocations = false;           // every live allocation is listed
  bool has_all_in_flight = false;             // `operations` and `graph_nodes` list all that may have been running
  bool has_all_writers = false;               // and all that received a buffer whose canary is corrupted
  // Of GPU memory, largest first: at the last out-of-memory error, or else at collection time.
  std::vector<CallSite> call_sites;
  uint64_t gpu_bytes = 0;                    // of every call site, kept or not
  std::map<uint64_t, uint64_t> host_memory;  // writable mappings (start to end), if the process was still alive
  bool is_alive = false;                     // at collection time

  std::map<trace::Id, std::vector<symbols::Frame>> race_frames;  // by kernel: its non-atomic update
  std::map<uint32_t, AccessEvidence> access_evidence;            // by index in `diagnostics`
  uint64_t omitted_access_count = 0;                             // instructions beyond the limits of an incident

  std::string core;  // the trimmed dump
  std::optional<dump::State> state;
  std::string dump_error;  // why a dump that was started is missing, as a phrase
};

// The lines of a source file that frames reference.
struct SourceFile {
  std::map<uint32_t, std::string> lines;
  bool moved = false;  // the file was not at its compile-time path, so the lines are from a file of the same name
};

struct Incident {
  Job job;
  Machine machine;
  uint64_t begin = 0;  // of the job, on the traces' clock; 0 if unknown
  uint64_t time = 0;   // of the collection
  std::vector<Process> processes;
  std::vector<HostFrame> frames;
  std::map<std::string, SourceFile> sources;
  std::filesystem::path directory;  // empty until it is saved
};

}  // namespace cuwarden::incident
