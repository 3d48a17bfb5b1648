// cuda-checkpoint and CRIU suspend a process with cuCheckpointProcessLock, after which its driver calls block.
#pragma once

#include <sys/types.h>

namespace cuwarden::supervise {

inline constexpr const char* kCheckpointStateHelper = "checkpoint-state";

// Queries the driver in a helper process, and blocks for a few seconds at most. Returns false if the query fails.
bool is_checkpoint_locked(pid_t pid);

// Runs in the helper process. Throws if the driver cannot be loaded.
bool query_checkpoint_lock(pid_t pid);

}  // namespace cuwarden::supervise
