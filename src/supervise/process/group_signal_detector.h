// A signal sent to the proxy's process group, by a terminal, `kill %1` or `timeout`, reaches the program directly, and
// must not be forwarded too. siginfo_t does not identify the recipients, so the proxy queries whether an idle member of
// the group received the same signal. That also covers systemd and Slurm, which signal each process in turn.
#pragma once

#include <sys/types.h>

#include "base/files.h"

namespace cuwarden::supervise {

class GroupSignalDetector {
 public:
  GroupSignalDetector();  // the caller must have blocked all signals
  GroupSignalDetector(const GroupSignalDetector&) = delete;
  ~GroupSignalDetector();

  // Blocks for 20 ms before returning false.
  bool has_received_signal(int signal) const;

 private:
  Fd socket_;
  pid_t pid_ = -1;
};

}  // namespace cuwarden::supervise
