// The commands of a step. The same list is printed in the plan and executed under --yes.
#pragma once

#include <string>
#include <vector>

#include "recover/plan.h"

namespace cuwarden::recover {

using Command = std::vector<std::string>;

struct SystemChange {
  Command apply;
  Command undo;                 // may be empty; harmless if `apply` had no effect
  bool needs_idle_gpu = false;  // no process may have the GPU open
};

std::vector<SystemChange> list_step_changes(const Step& step, const gpu::Gpu& gpu);

// Formats `command` as input for a root shell.
std::string format_shell_command(const Command& command);

}  // namespace cuwarden::recover
