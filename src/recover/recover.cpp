#include "recover/recover.h"

#include <algorithm>
#include <format>

#include "base/system.h"
#include "base/text.h"
#include "recover/plan_executor.h"
#include "recover/plan_text.h"
#include "recover/planner_input.h"
#include "recover/step_executor.h"
#include "recover/undo_log.h"

namespace cuwarden::recover {
namespace {

using gpu::Action;
using gpu::GpuStatus;
using gpu::Health;

Outcome to_outcome(Health health) {
  return health == Health::healthy ? Outcome::healthy : health == Health::faulty ? Outcome::faulty : Outcome::unknown;
}

void print_init_failure(const gpu::InitFailure& init_failure, const Printer& print) {
  print(std::format("CUDA cannot start: {}.", init_failure.cause));
}

Outcome recover_target_gpu(const gpu::SystemStatus& system_status, const GpuStatus& target,
                           const RecoveryOptions& options, const Printer& print) {
  const gpu::HealthAssessment& assessment = target.assessment;
  const Health health =
      system_status.init_failure
          ? gpu::SystemStatus{.init_failure = system_status.init_failure, .gpus = {target}}.get_health()
          : assessment.health;
  print(std::format("{}: {}", format_gpu_label(target.gpu),
                    health == Health::healthy ? "no fault known" : to_string(health)));
  for (const std::string& fault : assessment.faults) print("  " + fault);
  for (const std::string& warning : assessment.warnings) print("  " + warning);
  if (system_status.init_failure) print_init_failure(*system_status.init_failure, print);

  const std::vector<Step> steps = plan_recovery(collect_planner_input(system_status, target), options);
  if (steps.empty()) {
    print(system_status.init_failure->remediation);
    return to_outcome(health);
  }
  print_plan(steps, target.gpu, print);
  if (options.execute) {
    print("Executing the plan:");
    return execute_plan(steps, target, health, options, print);
  }
  print("Nothing was done.");
  if (assessment.required_action >= Action::reboot) {
    print(gpu::get_action_advice(assessment.required_action));
  } else {
    // Without a known fault, only the test is recommended.
    print_next_steps(health == Health::faulty ? std::span(steps).subspan(1) : std::span(steps).first(1), target.gpu,
                     options, print);
  }
  return to_outcome(health);
}

std::vector<std::string> select_target_gpus(const gpu::SystemStatus& system_status, std::string_view id) {
  std::vector<gpu::Gpu> gpus;
  std::vector<std::string> all_addresses;
  std::vector<std::string> unhealthy_addresses;
  for (const GpuStatus& gpu_status : system_status.gpus) {
    gpus.push_back(gpu_status.gpu);
    all_addresses.push_back(gpu_status.gpu.pci);
    if (gpu_status.assessment.health != Health::healthy) unhealthy_addresses.push_back(gpu_status.gpu.pci);
  }
  if (!id.empty()) return {gpu::find_gpu(gpus, id).pci};
  return unhealthy_addresses.empty() ? all_addresses : unhealthy_addresses;
}

// Returns false if an earlier recovery's changes cannot be undone.
bool roll_back_pending_changes(const RecoveryOptions& options, const Printer& print) {
  if (!UndoLog::has_entries()) return true;
  if (!options.execute || get_effective_user() != 0 || is_recovery_forbidden()) {
    print("Another recovery is in progress, or was interrupted. `sudo cuwarden recover --yes` undoes its changes.");
    return true;
  }
  print("Undoing an earlier recovery's changes:");
  return replay_undo_log(options, print);
}

}  // namespace

Outcome recover_gpu(std::string_view id, const RecoveryOptions& options, const Printer& raw_print) {
  const Printer print = [&](std::string_view line) { raw_print(escape_control_characters(line)); };
  if (!roll_back_pending_changes(options, print)) {
    print(gpu::get_action_advice(Action::reboot));
    return Outcome::faulty;
  }
  gpu::SystemStatus system_status = gpu::collect_system_status(options.timeout);
  if (system_status.gpus.empty()) {
    if (system_status.init_failure) print_init_failure(*system_status.init_failure, print);
    print(system_status.init_failure ? system_status.init_failure->remediation
                                     : std::format("No GPU could be listed: {}.", system_status.nvml_error));
    return to_outcome(system_status.get_health());
  }
  std::optional<Outcome> worst;
  for (const std::string& pci : select_target_gpus(system_status, id)) {
    if (worst) print("");
    // Recovering one GPU may have fixed the next, or changed its processes.
    if (worst && options.execute) system_status = gpu::collect_system_status(options.timeout);
    const auto target =
        std::ranges::find(system_status.gpus, pci, [](const GpuStatus& gpu_status) { return gpu_status.gpu.pci; });
    if (target == system_status.gpus.end()) print(std::format("The GPU at {} is no longer listed.", pci));
    const Outcome outcome = target == system_status.gpus.end()
                                ? Outcome::faulty
                                : recover_target_gpu(system_status, *target, options, print);
    worst = std::max(worst.value_or(outcome), outcome);
  }
  return *worst;
}

}  // namespace cuwarden::recover
