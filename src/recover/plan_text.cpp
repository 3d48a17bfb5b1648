#include "recover/plan_text.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "base/text.h"
#include "recover/commands.h"

namespace cuwarden::recover {
namespace {

bool has_blocker(const Step& step, Blocker blocker) { return std::ranges::count(step.blockers, blocker) > 0; }

void print_commands(const Step& step, const gpu::Gpu& gpu, const std::string& indent, const Printer& print) {
  const std::vector<SystemChange> changes = list_step_changes(step, gpu);
  for (const SystemChange& change : changes) print(indent + format_shell_command(change.apply));
  for (const SystemChange& change : changes | std::views::reverse) {
    if (!change.undo.empty()) print(indent + format_shell_command(change.undo));
  }
}

void print_manual_reset(const gpu::Gpu& gpu, const Printer& print) {
  print(
      "cuwarden never resets a GPU that a display uses. To reset it manually, save your work, log in over SSH, and as "
      "root run:");
  print("  systemctl isolate multi-user.target");
  print("  modprobe -r nvidia_drm");
  Step step{.kind = StepKind::reset};
  std::ranges::copy_if(gpu.processes, std::back_inserter(step.processes),
                       [](const gpu::GpuProcess& process) { return !process.service.empty(); });
  print_commands(step, gpu, "  ", print);
  print("  modprobe nvidia_drm");
  print("  systemctl isolate graphical.target");
  print("If nvidia-smi fails because this is the primary GPU, reboot.");
}

}  // namespace

std::string_view get_step_title(StepKind kind) {
  switch (kind) {
    case StepKind::test: return "test the GPU in a new process";
    case StepKind::terminate_stale: return "terminate your stopped and orphaned programs on it";
    case StepKind::terminate_own: return "terminate your other programs on it";
    case StepKind::terminate_others: return "terminate other users' programs on it";
    case StepKind::reload_uvm: return "reload nvidia_uvm";
    case StepKind::reset: return "reset the GPU";
    case StepKind::pci_reset: return "unbind the GPU, reset it and rescan the PCI bus";
  }
  return "";
}

std::string describe_blockers(const Step& step) {
  if (has_blocker(step, Blocker::display)) return "not on a GPU that a display uses";
  if (has_blocker(step, Blocker::forbidden)) return "forbidden by CUWARDEN_NO_RECOVERY";
  if (has_blocker(step, Blocker::ancestor)) return "not while the process that started cuwarden holds the GPU";
  std::vector<std::string> requirements;
  if (has_blocker(step, Blocker::needs_root)) requirements.emplace_back("root");
  if (has_blocker(step, Blocker::needs_other_users)) requirements.emplace_back("--end-others");
  if (has_blocker(step, Blocker::needs_other_gpus)) requirements.emplace_back("--all-gpus");
  return std::format("needs {}", join_nonempty(requirements, " and "));
}

void print_plan(std::span<const Step> steps, const gpu::Gpu& gpu, const Printer& print) {
  print("Plan, with a test after each step, stopping at the first pass:");
  int step_number = 0;
  for (const Step& step : steps) {
    print(std::format("  {}. {}{}", ++step_number, get_step_title(step.kind),
                      step.blockers.empty() ? "" : " [" + describe_blockers(step) + "]"));
    if (has_blocker(step, Blocker::display)) continue;
    if (step.kind >= StepKind::reset && gpu.mig == true)
      print("       this destroys its MIG instances, and cuwarden does not create them again");
    for (const gpu::GpuProcess& process : step.processes) {
      if (process.service.empty()) print("       terminate " + format_process_label(process));
    }
    print_commands(step, gpu, "       ", print);
  }
}

bool print_next_steps(std::span<const Step> remaining_steps, const gpu::Gpu& gpu, const RecoveryOptions& options,
                      const Printer& print) {
  if (remaining_steps.empty()) return false;
  const auto next_step = std::ranges::find_if(remaining_steps, [](const Step& step) {
    return std::ranges::all_of(step.blockers, [](Blocker blocker) { return blocker >= Blocker::needs_root; });
  });
  const bool needs_manual_reset =
      std::ranges::any_of(remaining_steps, [](const Step& step) { return has_blocker(step, Blocker::display); });
  if (needs_manual_reset) print_manual_reset(gpu, print);
  if (next_step != remaining_steps.end()) {
    print(std::format(
        "Next: {}cuwarden recover --gpu {} --yes{}{}", has_blocker(*next_step, Blocker::needs_root) ? "sudo " : "",
        gpu.index,
        options.allow_other_users || has_blocker(*next_step, Blocker::needs_other_users) ? " --end-others" : "",
        options.allow_other_gpus || has_blocker(*next_step, Blocker::needs_other_gpus) ? " --all-gpus" : ""));
  } else if (!needs_manual_reset) {
    print(std::format("The remaining steps are blocked: {}.", describe_blockers(remaining_steps[0])));
  }
  return true;
}

}  // namespace cuwarden::recover
