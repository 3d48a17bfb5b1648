#include "supervise/monitor/hang_capture.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "incident/collect/collect.h"
#include "supervise/monitor/stack_sampler.h"
#include "trace/session.h"

namespace cuwarden::supervise {
namespace {

// A dump can take 120 MB, and the other processes are still reported from their traces.
constexpr size_t kMaxHangDumps = 8;
// A driver that is itself hung never starts the dump.
constexpr Duration kDumpStartTimeout = 3s;

// The dump makes every blocked call return, so the stacks must be sampled before it.
void add_thread_stacks(incident::JobProcess& job_process, const TracedProcess& traced) {
  const trace::Snapshot snapshot = trace::read_snapshot(traced.path);
  job_process.modules = snapshot.modules;
  for (const trace::Thread& thread : snapshot.threads) {
    const auto stack = snapshot.stacks.find(thread.stack);
    if (thread.in_driver && stack != snapshot.stacks.end()) job_process.live_stacks[thread.tid] = stack->second;
  }
  add_live_stacks(job_process, traced);
}

bool trigger_dump(const TracedProcess& traced) {
  const Fd trigger(open(traced.get_sibling_path(trace::kTriggerSuffix).c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
  return trigger && write(trigger.get(), "1", 1) == 1;
}

// A dump destroys the context, so a process whose stall began after `latest_start` is skipped: it can still save its
// work.
void dump_running_kernels(const fs::path& session_directory, TracedProcesses& traces, Time latest_start) {
  std::multimap<Time, TracedProcess*> by_stall_start;
  for (TracedProcess& traced : traces) {
    const bool is_running_kernel =
        traced.stall && traced.stall->stream != 0 && traced.stall->start_time <= latest_start;
    if (is_running_kernel && traced.status.dump == trace::DumpState::enabled)
      by_stall_start.emplace(traced.stall->start_time, &traced);
  }
  std::set<fs::path> triggered;
  for (const auto& [start_time, traced] : by_stall_start) {
    if (triggered.size() == kMaxHangDumps || !trigger_dump(*traced)) continue;
    triggered.insert(traced->path);
    traced->hung = true;
  }
  const auto is_dump_pending = [&](const TracedProcess& traced) {
    return traced.alive && traced.status.dump == trace::DumpState::enabled && triggered.contains(traced.path);
  };
  const auto have_all_dumps_started = [&] {
    traces.refresh_statuses();
    return std::ranges::none_of(traces, is_dump_pending);
  };
  wait_until(have_all_dumps_started, kDumpStartTimeout);
  wait_for_dumps(session_directory);
}

}  // namespace

incident::Incident collect_hang_incident(const fs::path& session_directory, TracedProcesses& traces,
                                         incident::Job job) {
  std::map<uint64_t, trace::Status> statuses_before_dump;
  for (const TracedProcess& traced : traces) {
    const auto job_process = std::ranges::find(job.processes, traced.job_process.pid, &incident::JobProcess::pid);
    if (!traced.alive || job_process == job.processes.end()) continue;
    statuses_before_dump[traced.status.start_time] = traced.status;
    add_thread_stacks(*job_process, traced);
  }
  const bool has_timed_out = std::ranges::any_of(traces, &TracedProcess::hung);  // false for `inspect --dump`
  dump_running_kernels(session_directory, traces,
                       has_timed_out ? traces.get_refresh_time() - job.stall_timeout / 2 : Time::max());

  incident::Incident incident = incident::collect_incident(traces.prepare_evidence_directory(), std::move(job));
  for (incident::Process& process : incident.processes) {
    const auto status = statuses_before_dump.find(process.start_time);
    if (status == statuses_before_dump.end()) continue;
    process.is_alive = true;
    process.threads = status->second.threads;
    process.streams = status->second.streams;
  }
  return incident;
}

}  // namespace cuwarden::supervise
