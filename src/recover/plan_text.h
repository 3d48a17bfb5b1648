// Formats a recovery plan as text.
#pragma once

#include <span>
#include <string>

#include "recover/plan.h"

namespace cuwarden::recover {

std::string_view get_step_title(StepKind kind);

// Returns, for example, "needs root and --all-gpus".
std::string describe_blockers(const Step& step);

void print_plan(std::span<const Step> steps, const gpu::Gpu& gpu, const Printer& print);

// Prints the command for the first of `remaining_steps` that lacks only root or an option, or the manual procedure.
// Returns false if `remaining_steps` is empty.
bool print_next_steps(std::span<const Step> remaining_steps, const gpu::Gpu& gpu, const RecoveryOptions& options,
                      const Printer& print);

}  // namespace cuwarden::recover
