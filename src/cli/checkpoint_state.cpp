#include <unistd.h>

#include "base/exit_status.h"
#include "cli/command.h"
#include "supervise/monitor/checkpoint_lock.h"

namespace cuwarden::cli {
namespace {

// Exits with 0 if the process is locked, without running the driver's exit handlers, which can hang.
Action declare_checkpoint_state(CLI::App& app) {
  const CLI::Option* pid = app.add_option("PID")->required();
  return [pid]() -> int { _exit(supervise::query_checkpoint_lock(pid->as<pid_t>()) ? 0 : 1); };
}

const Registration kCheckpointState({supervise::kCheckpointStateHelper, "", kExitUsageError, kExitUnknown,
                                     declare_checkpoint_state});

}  // namespace
}  // namespace cuwarden::cli
