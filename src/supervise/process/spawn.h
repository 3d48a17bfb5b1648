// Starts the user's program with the state that it would have inherited from cuwarden's caller.
#pragma once

#include <sys/types.h>

#include <expected>
#include <map>
#include <string>
#include <system_error>
#include <vector>

#include "supervise/process/signal_state.h"

namespace cuwarden::supervise {

using EnvironmentVariables = std::map<std::string, std::string>;

// Searches PATH as a shell does. Returns the pid, or the errno of a failed fork or exec. If `in_new_session`, the
// program is in a new session and process group, and is the leader of neither.
std::expected<pid_t, std::error_code> spawn_program(std::vector<std::string> command,
                                                    const EnvironmentVariables& variables,
                                                    const SignalState& signal_state, bool in_new_session);

}  // namespace cuwarden::supervise
