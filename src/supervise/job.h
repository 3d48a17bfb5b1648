// Runs one job under supervision: the part of `cuwarden run` that is outside the user's process.
#pragma once

#include "supervise/process/outcome.h"
#include "supervise/session/options.h"

namespace cuwarden::supervise {

// The job inherits this process's environment, descriptors, working directory and process group, and messages go to
// standard error. The call takes over the process's signals and children, so it runs one job; JobExecutor runs many.
// Signals sent to this process are forwarded to the job, and if this process is killed, so is the whole job.
// A descriptor that the caller needs afterwards must be close-on-exec, or standard error.
// An internal error is printed, and gives ExitReason::not_started.
Outcome run_job(const Options& options);

}  // namespace cuwarden::supervise
