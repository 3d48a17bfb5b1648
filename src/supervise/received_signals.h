// Which termination signals the processes of a job have received from outside. A second SIGTERM could abort the
// checkpoint that the first one started.
#pragma once

#include "supervise/attempt_context.h"
#include "supervise/process/process_list.h"

namespace cuwarden::supervise {

// For use in the supervisor.
class ReceivedSignals {
 public:
  explicit ReceivedSignals(const AttemptContext& attempt) : attempt_(attempt) {}

  // Returns a mask of get_signal_bit(). The first call waits briefly for signals that are still being delivered.
  uint64_t get_mask(const Process& process);

 private:
  void wait_for_proxy() const;

  const AttemptContext& attempt_;
  bool is_synchronized_ = false;
  bool has_supervisor_sigterm_ = false;
};

}  // namespace cuwarden::supervise
