#include "recover/plan.h"

#include <algorithm>
#include <array>

namespace cuwarden::recover {
namespace {

using gpu::Gpu;
using gpu::GpuProcess;
using GpuProcesses = std::vector<GpuProcess>;
using InitFailureKind = gpu::InitFailure::Kind;

template <class Predicate>
GpuProcesses filter_visible_processes(const GpuProcesses& processes, Predicate predicate) {
  GpuProcesses matching;
  // A process outside this PID namespace cannot be signalled. The reset command then fails.
  std::ranges::copy_if(processes, std::back_inserter(matching),
                       [&](const GpuProcess& process) { return !process.name.empty() && predicate(process); });
  return matching;
}

// A display server opens every GPU, and terminating it ends the user's session.
bool is_display_server(const GpuProcess& process) {
  constexpr std::array names{"X",    "Xorg",     "Xwayland", "gnome-shell", "kwin_wayland", "kwin_x11",
                             "sway", "Hyprland", "weston",   "cosmic-comp", "gamescope"};
  return std::ranges::count(names, process.name) > 0;
}

bool drives_display(const Gpu& gpu) {
  return gpu.display == true || std::ranges::any_of(gpu.processes, is_display_server);
}

// CUDA opens every GPU, so only a context, which has memory, identifies the GPU that a process uses.
bool uses_other_gpu(const GpuProcess& process, const PlannerInput& input) {
  const auto target_entry = std::ranges::find(input.gpu.processes, process.pid, &GpuProcess::pid);
  const bool has_target_context = target_entry != input.gpu.processes.end() && target_entry->memory;
  return std::ranges::any_of(input.other_gpus, [&](const Gpu& other) {
    const auto other_entry = std::ranges::find(other.processes, process.pid, &GpuProcess::pid);
    return other_entry != other.processes.end() && (other_entry->memory || !has_target_context);
  });
}

bool is_ancestor(const GpuProcess& process, const PlannerInput& input) {
  return process.pid == 1 || std::ranges::count(input.ancestor_pids, process.pid) > 0;
}

bool is_owned_by_invoking_user(const GpuProcess& process, const PlannerInput& input) {
  return process.uid == input.invoking_user && process.service.empty();
}

bool affects_other_gpus(const Step& step, const PlannerInput& input) {
  if (input.other_gpus.empty()) return false;
  // Before Ampere, GPUs joined by NVLink reset together.
  const bool resets_linked_gpus = input.gpu.nvlink == true && input.gpu.compute_capability < 80;
  return step.kind == StepKind::reload_uvm || step.kind == StepKind::pci_reset || step.unloads_drm ||
         (step.kind == StepKind::reset && resets_linked_gpus) ||
         std::ranges::any_of(step.processes, [&](const GpuProcess& process) { return uses_other_gpu(process, input); });
}

std::vector<Blocker> list_blockers(const Step& step, const PlannerInput& input, const RecoveryOptions& options) {
  const auto has_process = [&](auto predicate) { return std::ranges::any_of(step.processes, predicate); };
  const bool has_external_process =
      has_process([&](const GpuProcess& process) { return !is_owned_by_invoking_user(process, input); });
  std::vector<Blocker> blockers;
  if (input.is_forbidden) blockers.push_back(Blocker::forbidden);
  if ((step.kind >= StepKind::reset && drives_display(input.gpu)) || has_process(is_display_server))
    blockers.push_back(Blocker::display);
  if (has_process([&](const GpuProcess& process) { return is_ancestor(process, input); }))
    blockers.push_back(Blocker::ancestor);
  if (!input.is_root && (has_external_process || step.kind >= StepKind::reload_uvm))
    blockers.push_back(Blocker::needs_root);
  if (!options.allow_other_users && has_external_process) blockers.push_back(Blocker::needs_other_users);
  if (!options.allow_other_gpus && affects_other_gpus(step, input)) blockers.push_back(Blocker::needs_other_gpus);
  return blockers;
}

void add_termination_steps(std::vector<Step>& steps, const PlannerInput& input) {
  const auto get_step_kind = [&](const GpuProcess& process) {
    if (!is_owned_by_invoking_user(process, input)) return StepKind::terminate_others;
    // An orphan on a busy GPU may be a job that was left running on purpose.
    const bool is_stale = process.stopped || (process.orphaned && input.gpu.utilization == 0);
    return is_stale ? StepKind::terminate_stale : StepKind::terminate_own;
  };
  for (const StepKind kind : {StepKind::terminate_stale, StepKind::terminate_own, StepKind::terminate_others}) {
    GpuProcesses processes = filter_visible_processes(input.gpu.processes, [&](const GpuProcess& process) {
      const bool uses_target_gpu = process.uses_cuda && (process.memory || !uses_other_gpu(process, input));
      return uses_target_gpu && !is_ancestor(process, input) && !is_display_server(process) &&
             get_step_kind(process) == kind;
    });
    if (!processes.empty()) steps.push_back({kind, std::move(processes)});
  }
}

void add_reset_steps(std::vector<Step>& steps, const PlannerInput& input) {
  const auto accept_process = [](const GpuProcess&) { return true; };
  const bool unloads_drm =
      input.is_held_by_drm && !input.in_container && std::ranges::none_of(input.other_gpus, drives_display);
  steps.push_back({StepKind::reset, filter_visible_processes(input.gpu.processes, accept_process), unloads_drm});
  // Unbinding blocks while the GPU is open, so it is planned only if every user is visible and can be made to close it.
  const bool can_release_gpu = !input.in_container && input.gpu.minor && unloads_drm == input.is_held_by_drm;
  if (can_release_gpu && !input.is_primary && !input.gpu.pci.empty()) {
    steps.push_back({StepKind::pci_reset, filter_visible_processes(input.gpu.processes, accept_process), unloads_drm});
  }
}

}  // namespace

std::vector<Step> plan_recovery(const PlannerInput& input, const RecoveryOptions& options) {
  const bool has_uvm_failure = input.init_failure == InitFailureKind::uvm;
  const bool may_be_gpu_fault = !input.init_failure || input.init_failure == InitFailureKind::hung ||
                                input.init_failure == InitFailureKind::unexplained;
  if (has_uvm_failure ? input.in_container : !may_be_gpu_fault) return {};

  std::vector<Step> steps;
  if (input.required_action < gpu::Action::reboot) {
    // If a reload or a reset is already required, terminating programs alone would lose their work and fix nothing.
    if (!has_uvm_failure && input.required_action < gpu::Action::reset_gpu) add_termination_steps(steps, input);
    if (has_uvm_failure) steps.push_back({StepKind::reload_uvm, input.uvm_users});
    add_reset_steps(steps, input);
  }
  for (Step& step : steps) step.blockers = list_blockers(step, input, options);
  steps.insert(steps.begin(), Step{StepKind::test});
  return steps;
}

}  // namespace cuwarden::recover
