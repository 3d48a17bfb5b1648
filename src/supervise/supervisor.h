#pragma once

#include "supervise/attempt_context.h"

namespace cuwarden::supervise {

// The main function of the supervisor (process/shared_state.h), in a process that the proxy has just forked.
[[noreturn]] void run_supervisor(const AttemptContext& attempt);

// The steps of run_supervisor(), for a supervisor that runs several attempts. supervise_attempt() stores the outcome in
// the shared state, or exits after an internal error.
void initialize_supervisor();
void supervise_attempt(const AttemptContext& attempt);

inline constexpr const char* kSupervisorTitle = "cuw-keeper";

}  // namespace cuwarden::supervise
