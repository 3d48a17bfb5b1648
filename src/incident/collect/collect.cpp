#include "incident/collect/collect.h"

#include <algorithm>
#include <csignal>
#include <format>
#include <tuple>

#include "base/files.h"
#include "base/procfs.h"
#include "dump/dump.h"
#include "incident/collect/access_filter.h"
#include "incident/collect/filter_limits.h"
#include "incident/collect/saved_cubin.h"
#include "incident/collect/source_lines.h"
#include "incident/collect/stack_resolver.h"
#include "incident/collect/trace_filter.h"
#include "incident/model/queries.h"
#include "trace/reader.h"
#include "trace/session.h"
#include "trace/writer.h"

namespace cuwarden::incident {
namespace {

constexpr size_t kDetailedProcesses = 3;
constexpr size_t kMaxProcesses = 128;

std::vector<fs::path> list_trace_files(const fs::path& session_directory) {
  std::vector<fs::path> traces = list_directory(session_directory);
  std::erase_if(traces, [](const fs::path& file) { return file.extension() != trace::kTraceSuffix; });
  return traces;
}

std::vector<trace::Status> read_trace_statuses(const fs::path& session_directory) {
  std::vector<trace::Status> statuses;
  for (const fs::path& trace_path : list_trace_files(session_directory)) {
    // collect_incident() reports an unreadable trace.
    if (auto status = trace::read_status(trace_path)) statuses.push_back(std::move(*status));
  }
  return statuses;
}

bool has_anomaly(const trace::Status& status) {
  return status.fault_time != 0 || status.rejected_launches != 0 || status.diagnostic_count != 0;
}

struct RankedProcess {
  fs::path trace_path;
  trace::Status status;
  std::optional<std::string> kernel;  // the first in flight, if the job makes no progress
};

std::optional<std::string> find_first_in_flight_kernel(const fs::path& trace_path) {
  const trace::Snapshot snapshot = trace::read_snapshot(trace_path);
  const auto first = std::ranges::find_if(snapshot.operations, is_in_flight);
  return first == snapshot.operations.end() ? std::nullopt : std::optional(get_kernel(snapshot, *first).name);
}

// Orders by probable cause: the first process to fault, or the few that are stalled in another kernel than the rest.
std::vector<RankedProcess> rank_processes(const fs::path& session_directory, Job& job) {
  const bool is_stalled = job.trigger != Trigger::ended && job.trigger != Trigger::fault;
  std::vector<RankedProcess> candidates;
  std::map<std::optional<std::string>, size_t> count_by_kernel;
  for (const fs::path& trace_path : list_trace_files(session_directory)) {
    try {
      candidates.push_back({trace_path, trace::read_status(trace_path).value(),
                            is_stalled ? find_first_in_flight_kernel(trace_path) : std::nullopt});
      ++count_by_kernel[candidates.back().kernel];
    } catch (const std::exception&) {
      job.notes.push_back(std::format("The trace {} could not be read.", trace_path.filename().string()));
    }
  }
  std::ranges::sort(candidates, {}, [&](const RankedProcess& candidate) {
    const trace::Status& status = candidate.status;
    return std::tuple(!candidate.kernel, candidate.kernel && is_collective_kernel(*candidate.kernel),
                      count_by_kernel[candidate.kernel], status.fault_time == 0, status.fault_time,
                      !has_anomaly(status), status.contexts.empty(), status.failed_calls == 0, status.start_time);
  });
  candidates.resize(std::min(candidates.size(), kMaxProcesses));
  return candidates;
}

// GPU addresses are reserved in the host's address space, so only these mappings identify a host pointer.
std::map<uint64_t, uint64_t> read_host_mappings(int pid) {
  constexpr size_t kMaxRanges = 10'000;
  std::map<uint64_t, uint64_t> ranges;
  for (const MemoryMapping& mapping : read_memory_mappings(pid)) {
    if (mapping.permissions != "rw-p" || mapping.path.starts_with("/dev/") || ranges.size() == kMaxRanges) continue;
    ranges[mapping.addresses.begin] = mapping.addresses.end;
  }
  return ranges;
}

void attach_dump(Process& process, const fs::path& core_path) {
  process.core = dump::trim_dump(MappedFile(core_path).get_bytes());
  process.state = dump::read_dump(std::as_bytes(std::span(process.core)));
}

void attach_dump_if_complete(Process& process, fs::path trace_path) {
  if (process.dump == trace::DumpState::lost) process.dump_error = "there was not enough space to store it";
  if (process.dump == trace::DumpState::writing) process.dump_error = "the driver did not finish writing it";
  if (process.dump != trace::DumpState::written) return;
  try {
    attach_dump(process, trace_path.replace_extension(trace::kDumpSuffix));
  } catch (const std::runtime_error& error) {
    process.core.clear();
    process.dump_error = std::format("it could not be read ({})", error.what());
  }
}

void resolve_stacks(Process& process, Job& job, StackResolver& resolver) {
  for (const auto& [id, stack] : process.stacks)
    process.host_stacks[id] = resolver.resolve_stack(stack, process.modules);
  process.stacks.clear();
  process.modules.clear();
  for (JobProcess& job_process : job.processes) {
    if (job_process.pid != process.pid) continue;
    for (const trace::Thread& thread : process.threads) {
      const auto stack = job_process.live_stacks.find(thread.tid);
      if (stack != job_process.live_stacks.end()) {
        process.live_stacks[thread.tid] = resolver.resolve_stack(stack->second, job_process.modules);
      }
    }
  }
}

void resolve_race_locations(Process& process, const fs::path& trace_path) {
  for (const trace::Diagnostic& diagnostic : process.diagnostics) {
    const auto* mismatch = std::get_if<trace::ResultMismatch>(&diagnostic);
    if (mismatch == nullptr) continue;
    const trace::Id kernel = mismatch->launch.kernel;
    auto frames = SavedCubin(trace_path, kernel).resolve_frames(mismatch->update.section, mismatch->update.offset);
    if (!frames.empty()) process.race_frames[kernel] = std::move(frames);
  }
}

}  // namespace

bool should_collect_incident(const fs::path& session_directory, const Job& job) {
  if (job.trigger != Trigger::ended) return true;
  const bool failed = job.exit && job.exit->is_failure() && !job.interrupted;
  return std::ranges::any_of(read_trace_statuses(session_directory),
                             [&](const trace::Status& status) { return failed || has_anomaly(status); });
}

Incident collect_incident(const fs::path& session_directory, Job job) {
  Incident incident{.job = std::move(job), .time = trace::read_monotonic_clock()};
  if (incident.job.elapsed.count() > 0) incident.begin = incident.time - incident.job.elapsed.count();
  StackResolver resolver(incident.frames);
  AccessFilter access_filter;
  for (const RankedProcess& candidate : rank_processes(session_directory, incident.job)) {
    Process process;
    if (incident.processes.empty() && candidate.status.fault_time != 0)
      process.host_memory = read_host_mappings(candidate.status.pid);
    try {
      static_cast<trace::Snapshot&>(process) = trace::read_snapshot(candidate.trace_path);
    } catch (const std::runtime_error&) {
      continue;  // it was removed since its header was read
    }
    incident.begin = std::min(incident.begin, process.start_time);  // `elapsed` may predate a wait for the dumps
    process.is_alive = kill(process.pid, 0) == 0;
    const size_t rank = incident.processes.size();
    if (rank < kDetailedProcesses) attach_dump_if_complete(process, candidate.trace_path);
    const DetailLevel detail_level = rank < kDetailedProcesses ? DetailLevel::full : DetailLevel::brief;
    access_filter.filter_accesses(process, candidate.trace_path,
                                  (rank < kDetailedProcesses ? kFullLimits : kBriefLimits).diagnostics);
    filter_trace(process, rank == 0 && process.fault_time != 0 ? DetailLevel::with_all_allocations : detail_level);
    resolve_stacks(process, incident.job, resolver);
    resolve_race_locations(process, candidate.trace_path);
    incident.processes.push_back(std::move(process));
  }
  if (!incident.processes.empty()) {
    add_source_lines(incident, incident.job.start_time, fs::path(incident.processes.front().executable).parent_path());
  }
  return incident;
}

Incident collect_dump(const fs::path& core_path) {
  Incident incident;
  Process& process = incident.processes.emplace_back();
  process.dump = trace::DumpState::written;
  process.state = dump::read_dump(MappedFile(core_path).get_bytes());
  add_source_lines(incident, 0, core_path.parent_path());
  return incident;
}

}  // namespace cuwarden::incident
