// Lists and kills the processes of a job. terminator.h terminates them gracefully.
#pragma once

#include <functional>

#include "supervise/process/clock.h"
#include "supervise/process/process_list.h"

namespace cuwarden::supervise {

// Lists the job's current processes. Called repeatedly, since they may fork while they are being terminated.
using ProcessLister = std::function<std::vector<Process>()>;

// Returns the descendants of `supervisor_pid`, without the helpers that it started in its own session.
std::vector<Process> list_job_processes(pid_t supervisor_pid);

// Returns false if all children of this process, which must have some, are its own helpers. Does not scan /proc.
bool has_job_children();

// How long a process may take to exit after SIGKILL. Releasing much pinned memory takes seconds.
inline constexpr Duration kExitTimeout = 4s;

// Sends SIGKILL until no process is left, for kExitTimeout at most, and names the processes.
void kill_processes(const ProcessLister& list_processes);

// Prints nothing if `processes` is empty.
void report_unkillable(const std::vector<Process>& processes);

}  // namespace cuwarden::supervise
