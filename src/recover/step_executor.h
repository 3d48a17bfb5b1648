// Executes one step. Its changes are undone before it returns, whether it succeeds, fails or is interrupted.
#pragma once

#include "recover/plan.h"

namespace cuwarden::recover {

enum class StepResult {
  done,
  failed,
  interrupted,    // by a signal that the caller handles
  unrecoverable,  // a process is unkillable, or an undo failed: further steps are unsafe
};

// Throws std::logic_error for a step that has a blocker.
StepResult execute_step(const Step& step, const gpu::Gpu& gpu, const RecoveryOptions& options, const Printer& print);

// Runs the undo commands that an earlier recovery left. Returns false if any fails.
bool replay_undo_log(const RecoveryOptions& options, const Printer& print);

}  // namespace cuwarden::recover
