#pragma once

#include "batch/execution/attempt_runner.h"
#include "batch/store/job_array.h"

namespace cuwarden::batch {

// A task's entry point on a compute node: tests the GPUs, runs the job, and tests them again. Returns 0 if it recorded
// a result.
int run_slurm_task(const JobArray& array, const LaunchOptions& launch_options);

}  // namespace cuwarden::batch
