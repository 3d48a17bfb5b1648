#include "agent/runtime/fault_flag.h"

#include <sys/mman.h>
#include <unistd.h>

namespace cuwarden::agent {

void FaultFlag::attach_to_context() {
  // This mapping outlives the context. It is shared, so that no copy-on-write after a fork moves it.
  const size_t size = getpagesize();
  void* page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return;
  if (DRIVER(cuMemHostRegister)(page, size, CU_MEMHOSTREGISTER_DEVICEMAP) != CUDA_SUCCESS) {
    munmap(page, size);
    return;
  }
  word_ = static_cast<std::atomic<uint32_t>*>(page);
  DRIVER(cuMemHostGetDevicePointer)(&device_address_, page, 0);
  while (!last_attached_.compare_exchange_weak(previous_, this)) continue;
}

void FaultFlag::set_all_flags() {
  for (FaultFlag* flag = last_attached_; flag != nullptr; flag = flag->previous_) *flag->word_ = 1;
}

void FaultFlag::clear() {
  if (word_ != nullptr) *word_ = 0;
}

}  // namespace cuwarden::agent
