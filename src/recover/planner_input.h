// Collects the planner's input from the system status and from this process's identity and environment.
#pragma once

#include "gpu/health/system_status.h"
#include "recover/plan.h"

namespace cuwarden::recover {

bool is_recovery_forbidden();

PlannerInput collect_planner_input(const gpu::SystemStatus& system_status, const gpu::GpuStatus& target);

}  // namespace cuwarden::recover
