#include "supervise/monitor/checkpoint_lock.h"

#include "base/subprocess.h"
#include "selftest/driver.h"

namespace cuwarden::supervise {

bool is_checkpoint_locked(pid_t pid) {
  return run_subprocess({.argv = make_helper_command(kCheckpointStateHelper, {std::to_string(pid)}),
                         .timeout = std::chrono::seconds(3)})
      .has_succeeded();
}

bool query_checkpoint_lock(pid_t pid) {
  CUprocessState state = CU_PROCESS_STATE_RUNNING;
  CUresult status = CU_TRY(cuCheckpointProcessGetState, pid, &state);
  if (status == CUDA_ERROR_NOT_INITIALIZED && CU_TRY(cuInit, 0) == CUDA_SUCCESS) {
    status = CU_TRY(cuCheckpointProcessGetState, pid, &state);
  }
  // Newer drivers add states for a checkpoint or restore in progress.
  return status == CUDA_SUCCESS && state != CU_PROCESS_STATE_RUNNING && state != CU_PROCESS_STATE_FAILED;
}

}  // namespace cuwarden::supervise
