// A process is reported as locked, as by cuCheckpointProcessLock, while $FAKE_SYSTEM/locked-PID exists.
#include <filesystem>

#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

CUresult cuCheckpointProcessGetState(int pid, CUprocessState* state) {
  return run_entry_point([&] {
    const char* system_directory = std::getenv("FAKE_SYSTEM");
    const bool is_locked =
        system_directory != nullptr && std::filesystem::exists(system_directory + ("/locked-" + std::to_string(pid)));
    *state = is_locked ? CU_PROCESS_STATE_LOCKED : CU_PROCESS_STATE_RUNNING;
  });
}
