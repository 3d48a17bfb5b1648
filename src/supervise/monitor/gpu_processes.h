// Selects the processes of a job that may be signaled after a failure.
#pragma once

#include "supervise/monitor/traced_processes.h"
#include "supervise/process/terminator.h"

namespace cuwarden::supervise {

// Returns those of `processes` that hold a GPU, with or without the agent.
GpuProcesses find_gpu_processes(const std::vector<Process>& processes, const TracedProcesses& traces);

// Returns the parent that each traced process had when it initialized CUDA.
std::set<pid_t> get_parent_pids(const TracedProcesses& traces);

// Returns the launchers, which would start the job's next step: `program_pid`, and those of `parent_pids` and their
// ancestors that descend from it or from a background process in `job_session`. A daemon such as tmux is no launcher.
std::vector<Process> find_launchers(const std::vector<Process>& processes, const std::set<pid_t>& parent_pids,
                                    pid_t program_pid, pid_t job_session);

}  // namespace cuwarden::supervise
