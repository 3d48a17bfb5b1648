// Executes one GPU's plan, with a test after each step, until a test passes.
#pragma once

#include <span>

#include "gpu/health/system_status.h"
#include "recover/plan.h"

namespace cuwarden::recover {

// `health` is the prior assessment of the GPU and of CUDA initialization.
Outcome execute_plan(std::span<const Step> steps, const gpu::GpuStatus& target, gpu::Health health,
                     const RecoveryOptions& options, const Printer& print);

}  // namespace cuwarden::recover
