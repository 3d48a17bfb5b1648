#pragma once

#include <functional>

#include "supervise/process/outcome.h"
#include "supervise/session/options.h"

namespace cuwarden::supervise {

struct AttemptResult {
  Outcome outcome;
  bool interrupted = false;  // the job's termination was requested, whatever its outcome
};

// Runs the program once; `retry_index` counts from 0.
using RunAttempt = std::function<AttemptResult(const Options& options, int retry_index)>;

// Reserves --out, checks the GPUs' health before each attempt, and implements --retries. An internal error is printed,
// and gives ExitReason::not_started.
Outcome run_with_retries(Options options, const RunAttempt& run_attempt);

}  // namespace cuwarden::supervise
