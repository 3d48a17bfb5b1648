#include "supervise/process/shared_state.h"

#include <sys/mman.h>

#include "base/files.h"

namespace cuwarden::supervise {

std::shared_ptr<SharedJobState> create_shared_job_state() {
  void* memory = mmap(nullptr, sizeof(SharedJobState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_errno("cannot start the job");
  return {new (memory) SharedJobState, [](SharedJobState* state) { munmap(state, sizeof(SharedJobState)); }};
}

}  // namespace cuwarden::supervise
