#pragma once

#include "supervise/process/shared_state.h"
#include "supervise/process/signal_state.h"
#include "supervise/session/session.h"

namespace cuwarden::supervise {

// The parameters of one execution of the program.
struct AttemptContext {
  const Options& options;
  const SignalState& signal_state;
  SharedJobState& shared_state;
  const Session* session;  // null if the job runs unmonitored
  EnvironmentVariables variables;
  bool is_last = false;       // no retry can follow
  bool is_batch_job = false;  // started by a JobExecutor
  pid_t proxy_pid;
};

}  // namespace cuwarden::supervise
