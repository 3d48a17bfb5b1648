// Samples the current stacks of a process's CUDA threads. The trace already has the stack of a thread in the driver, so
// this is for threads that are running or blocked in the program's own code.
#pragma once

#include "supervise/monitor/traced_processes.h"

namespace cuwarden::supervise {

// Pauses each such thread briefly with ptrace. Skips a thread if ptrace is forbidden, or if the pause would interrupt
// its system call.
void add_live_stacks(incident::JobProcess& job_process, const TracedProcess& traced);

}  // namespace cuwarden::supervise
