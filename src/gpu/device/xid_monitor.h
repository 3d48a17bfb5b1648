// Collects the Xids that occur during its lifetime: from the kernel log if readable and, after the first second, from
// NVML in a helper process.
#pragma once

#include <memory>
#include <vector>

#include "gpu/xid/xid.h"

namespace cuwarden::gpu {

// The helper keeps the GPUs open, so destroy this before any recovery. No call blocks on the driver.
class XidMonitor {
 public:
  XidMonitor();
  ~XidMonitor();

  int get_fd() const;  // readable when poll_events() has input

  // Returns true if events have arrived since the last call.
  bool poll_events();

  // Returns all events so far, on every GPU. An Xid that both sources reported appears once. See attribute_xid().
  std::vector<XidEvent> get_events();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace cuwarden::gpu
