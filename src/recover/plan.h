// Plans recovery steps, least disruptive first. Pure: it neither reads nor changes system state.
#pragma once

#include <optional>
#include <vector>

#include "gpu/health/assessment.h"
#include "gpu/health/init_failure.h"
#include "recover/recover.h"

namespace cuwarden::recover {

struct PlannerInput {
  gpu::Gpu gpu;
  std::vector<gpu::Gpu> other_gpus;
  gpu::Action required_action = gpu::Action::none;
  std::optional<gpu::InitFailure::Kind> init_failure;
  std::vector<gpu::GpuProcess> uvm_users;  // on any GPU
  std::vector<int> ancestor_pids;          // of this process
  unsigned invoking_user = 0;
  bool is_root = false;
  bool is_forbidden = false;  // by CUWARDEN_NO_RECOVERY
  bool in_container = false;
  bool is_held_by_drm = false;  // nvidia_drm keeps every GPU open
  bool is_primary = false;      // the firmware's boot console uses it
};

enum class StepKind { test, terminate_stale, terminate_own, terminate_others, reload_uvm, reset, pci_reset };

enum class Blocker { forbidden, display, ancestor, needs_root, needs_other_users, needs_other_gpus };

struct Step {
  StepKind kind = StepKind::test;
  std::vector<gpu::GpuProcess> processes;  // first, services are stopped temporarily and others terminated
  bool unloads_drm = false;
  std::vector<Blocker> blockers;  // the step runs only if this is empty

  // If true, the step is skipped for a GPU that is only untested, as when a job uses all its memory.
  bool needs_fault() const { return kind != StepKind::test; }
};

// Returns no steps if the failure is not the GPU's, and only a test if a reboot is required.
std::vector<Step> plan_recovery(const PlannerInput& input, const RecoveryOptions& options);

}  // namespace cuwarden::recover
