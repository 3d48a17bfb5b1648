// A word of host memory that a context's fences (wait/fence.h) wait on. It is nonzero from the first byte of a dump
// until the context is known to have survived.
#pragma once

#include <atomic>

#include "agent/runtime/driver_api.h"

namespace cuwarden::agent {

// Never destroyed once attached.
class FaultFlag {
 public:
  // Makes the flag readable by the current context. After a failure its device address stays 0.
  void attach_to_context();
  CUdeviceptr get_device_address() const { return device_address_; }

  // Takes no lock, because a thread that holds one may be blocked by the dump.
  static void set_all_flags();
  void clear();

 private:
  static inline std::atomic<FaultFlag*> last_attached_ = nullptr;

  std::atomic<uint32_t>* word_ = nullptr;
  CUdeviceptr device_address_ = 0;
  FaultFlag* previous_ = nullptr;
};

}  // namespace cuwarden::agent
