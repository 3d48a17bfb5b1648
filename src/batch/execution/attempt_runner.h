// Runs attempts in a worker or a Slurm task, and kills the processes of an attempt whose worker died.
#pragma once

#include <csignal>
#include <string>

#include "batch/job_file/shell.h"
#include "batch/store/journal.h"
#include "supervise/job_executor.h"

namespace cuwarden::batch {

struct LaunchOptions {
  supervise::Options supervision;
  Shell shell;
  bool test_gpus = true;
  fs::path output_directory;  // if set, each attempt's report is written to its own subdirectory
};

// Blocks the signals that AttemptRunner::run_attempt() waits for. Keep it in scope until the result is in the journal.
class ScopedSignalBlock {
 public:
  ScopedSignalBlock();
  ScopedSignalBlock(const ScopedSignalBlock&) = delete;
  ~ScopedSignalBlock();

 private:
  sigset_t previous_mask_;
};

// Runs one attempt at a time.
class AttemptRunner {
 public:
  AttemptRunner(const LaunchOptions& launch_options, const StateDirectory& state_directory);

  // Returns the attempt's result, which is `queued` if a stop request or a signal interrupts it. Never throws: an error
  // that would affect any job on this machine is returned in `host_error`.
  Attempt run_attempt(const JobAssignment& assignment, const ScopedSignalBlock& signal_block);

 private:
  Attempt supervise_attempt(const JobAssignment& assignment);

  const LaunchOptions& launch_options_;
  const StateDirectory& state_directory_;
  supervise::JobExecutor executor_;
};

// Kills the remaining processes of an attempt that has no worker. Returns true once none remains, so that the job can
// restart.
bool kill_orphaned_attempt(const Attempt& attempt, const StateDirectory& state_directory);

}  // namespace cuwarden::batch
