#pragma once

#include "supervise/attempt_context.h"
#include "supervise/process/outcome.h"

namespace cuwarden::supervise {

// Forwards signals to the program, and mirrors its stops, until the supervisor exits (process/shared_state.h).
Outcome run_signal_proxy(const AttemptContext& attempt, pid_t supervisor_pid);

}  // namespace cuwarden::supervise
