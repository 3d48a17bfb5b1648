// Monitors a process that is already running, such as a notebook's kernel.
#pragma once

#include <sys/types.h>

#include "supervise/session/options.h"

namespace cuwarden::supervise {

// Creates a session, prints its environment variables as one JSON object on standard output, and closes that stream.
// Before it initializes CUDA, process `pid` must set them, and load $CUWARDEN_SESSION/lib/libcuwarden-driver.so and
// then libcuda.so.1 from the same directory. Reports go to standard error until it exits. If `is_output_shared`, the
// report is written to a subdirectory of `options.output_directory`, so that it does not replace that of an earlier
// process of the same job.
void attach_to_process(pid_t pid, Options options, bool is_output_shared);

}  // namespace cuwarden::supervise
