#include "recover/plan.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>

namespace cuwarden::recover {
namespace {

using gpu::Action;
using gpu::GpuProcess;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using InitFailureKind = gpu::InitFailure::Kind;
using enum StepKind;

constexpr unsigned kInvokingUser = 1000;

const GpuProcess kOwnProcess{.pid = 10, .name = "train", .uid = kInvokingUser, .memory = 1, .uses_cuda = true};
const GpuProcess kStopped{
    .pid = 11, .name = "train", .uid = kInvokingUser, .memory = 1, .uses_cuda = true, .stopped = true};
const GpuProcess kOtherUserProcess{
    .pid = 12, .name = "infer", .uid = 1001, .memory = 1, .uses_cuda = true, .stopped = true};
const GpuProcess kService{.pid = 13, .name = "nv-hostengine", .uid = 0, .service = "nvidia-dcgm.service"};
const GpuProcess kDisplayServer{.pid = 14, .name = "Xorg", .uid = kInvokingUser};
const GpuProcess kParent{.pid = 15, .name = "python", .uid = kInvokingUser, .memory = 1, .uses_cuda = true};
const GpuProcess kHidden{.pid = 16, .memory = 1, .uses_cuda = true};
const GpuProcess kMultiGpuProcess{.pid = 17, .name = "ddp", .uid = kInvokingUser, .memory = 1, .uses_cuda = true};

PlannerInput make_input(std::vector<GpuProcess> processes) {
  return {
      .gpu = {.uuid = "GPU-a", .pci = "0000:3b:00", .minor = 0, .utilization = 0, .processes = std::move(processes)},
      .ancestor_pids = {kParent.pid},
      .invoking_user = kInvokingUser,
      .is_root = true};
}

std::vector<StepKind> plan_step_kinds(const PlannerInput& input) {
  std::vector<StepKind> kinds;
  for (const Step& step : plan_recovery(input, {})) kinds.push_back(step.kind);
  return kinds;
}

TEST(PlanRecovery, OrdersStepsByDisruption) {
  EXPECT_THAT(plan_step_kinds(make_input({})), ElementsAre(test, reset, pci_reset));
  EXPECT_THAT(plan_step_kinds(make_input({kOtherUserProcess, kOwnProcess, kStopped})),
              ElementsAre(test, terminate_stale, terminate_own, terminate_others, reset, pci_reset));
}

TEST(PlanRecovery, SelectsStepsByFailureAndRequiredAction) {
  PlannerInput input = make_input({kOwnProcess});
  input.init_failure = InitFailureKind::uvm;
  EXPECT_THAT(plan_step_kinds(input), ElementsAre(test, reload_uvm, reset, pci_reset));
  input.init_failure = InitFailureKind::mismatch;
  EXPECT_THAT(plan_step_kinds(input), IsEmpty());
  input.init_failure.reset();
  input.required_action = Action::reset_gpu;
  EXPECT_THAT(plan_step_kinds(input), ElementsAre(test, reset, pci_reset));
  input.is_primary = true;
  EXPECT_THAT(plan_step_kinds(input), ElementsAre(test, reset));
  input.required_action = Action::reboot;
  EXPECT_THAT(plan_step_kinds(input), ElementsAre(test));
}

TEST(PlanRecovery, TreatsOrphanAsStaleOnlyOnIdleGpu) {
  PlannerInput input = make_input({kOwnProcess});
  input.gpu.processes[0].orphaned = true;
  EXPECT_EQ(plan_step_kinds(input).at(1), terminate_stale);
  input.gpu.utilization = 90;
  EXPECT_EQ(plan_step_kinds(input).at(1), terminate_own);
}

TEST(PlanRecovery, SkipsProcessWithContextOnlyOnOtherGpu) {
  PlannerInput input = make_input({kOwnProcess});
  input.gpu.processes[0].memory.reset();
  input.other_gpus = {{.processes = {kOwnProcess}}};
  EXPECT_THAT(plan_step_kinds(input), ElementsAre(test, reset, pci_reset));
  EXPECT_THAT(plan_recovery(input, {}).at(1).blockers, ElementsAre(Blocker::needs_other_gpus));
}

// Returns the first safety rule that `step` violates, or null. Independent of the planner's helpers.
const char* find_violated_rule(const Step& step, const PlannerInput& input, const RecoveryOptions& options) {
  const auto terminates_process = [&](const GpuProcess& process) {
    return std::ranges::count(step.processes, process.pid, &GpuProcess::pid) > 0;
  };
  const auto is_opened_by = [&](const GpuProcess& process) {
    return std::ranges::count(input.gpu.processes, process.pid, &GpuProcess::pid) > 0;
  };
  const bool resets = step.kind == reset || step.kind == pci_reset;
  const bool has_external_process = terminates_process(kOtherUserProcess) || terminates_process(kService);
  const bool affects_other_gpus = step.kind == reload_uvm || step.kind == pci_reset || step.unloads_drm ||
                                  terminates_process(kMultiGpuProcess) || (resets && input.gpu.nvlink);
  if (input.is_forbidden) return "CUWARDEN_NO_RECOVERY";
  if (input.required_action == Action::reboot) return "only a reboot helps";
  if (terminates_process(kDisplayServer) || terminates_process(kParent) || terminates_process(kHidden))
    return "a protected process";
  if (resets && (input.gpu.display == true || is_opened_by(kDisplayServer))) return "a display's GPU";
  if (step.unloads_drm && !input.other_gpus.empty() && input.other_gpus[0].display == true)
    return "another GPU's display";
  if (has_external_process && !options.allow_other_users) return "other users";
  if (affects_other_gpus && !input.other_gpus.empty() && !options.allow_other_gpus) return "other GPUs";
  if ((has_external_process || resets || step.kind == reload_uvm) && !input.is_root) return "root";
  if (step.kind == pci_reset && (input.in_container || input.is_held_by_drm != step.unloads_drm))
    return "unbinding an open GPU";
  for (const GpuProcess& process : input.gpu.processes) {
    if (resets && !process.name.empty() && !terminates_process(process)) return "resetting an open GPU";
  }
  return nullptr;
}

TEST(PlanRecovery, BlocksExactlyTheUnsafeStepsInEveryCombination) {
  using Variation = std::function<void(PlannerInput&, RecoveryOptions&)>;
  const auto add_process = [](const GpuProcess& process) -> Variation {
    return [=](PlannerInput& e, RecoveryOptions&) { e.gpu.processes.push_back(process); };
  };
  const Variation keep_default = [](PlannerInput&, RecoveryOptions&) {};
  const std::vector<std::vector<Variation>> dimensions{
      {keep_default, add_process(kOwnProcess), add_process(kStopped), add_process(kMultiGpuProcess)},
      {keep_default, add_process(kOtherUserProcess), add_process(kService)},
      {keep_default, add_process(kDisplayServer), add_process(kParent), add_process(kHidden),
       [](PlannerInput& e, RecoveryOptions&) { e.gpu.display = true; }},
      {keep_default, [](PlannerInput& e, RecoveryOptions&) { e.other_gpus = {{.processes = {kMultiGpuProcess}}}; },
       [](PlannerInput& e, RecoveryOptions&) { e.other_gpus = {{.display = true, .processes = {kMultiGpuProcess}}}; }},
      {keep_default, [](PlannerInput& e, RecoveryOptions&) { e.required_action = Action::reset_gpu; },
       [](PlannerInput& e, RecoveryOptions&) { e.required_action = Action::reboot; }},
      {keep_default,
       [](PlannerInput& e, RecoveryOptions&) {
         e.init_failure = InitFailureKind::uvm, e.uvm_users = {kOtherUserProcess};
       },
       [](PlannerInput& e, RecoveryOptions&) { e.init_failure = InitFailureKind::hung; }},
      {keep_default, [](PlannerInput& e, RecoveryOptions&) { e.gpu.nvlink = true, e.gpu.compute_capability = 75; }},
      {keep_default, [](PlannerInput& e, RecoveryOptions&) { e.is_root = false; }},
      {keep_default, [](PlannerInput& e, RecoveryOptions&) { e.is_forbidden = true; }},
      {keep_default, [](PlannerInput& e, RecoveryOptions&) { e.in_container = true; }},
      {keep_default, [](PlannerInput& e, RecoveryOptions&) { e.is_held_by_drm = true; }},
      {keep_default, [](PlannerInput&, RecoveryOptions& c) { c.allow_other_users = true; }},
      {keep_default, [](PlannerInput&, RecoveryOptions& c) { c.allow_other_gpus = true; }},
  };
  size_t combination_count = 1;
  for (const auto& variations : dimensions) combination_count *= variations.size();
  ASSERT_EQ(combination_count, 207'360);
  for (size_t combination_index = 0; combination_index < combination_count; ++combination_index) {
    PlannerInput input = make_input({});
    RecoveryOptions options;
    for (size_t remaining_index = combination_index; const auto& variations : dimensions) {
      variations[remaining_index % variations.size()](input, options);
      remaining_index /= variations.size();
    }
    const std::vector<Step> steps = plan_recovery(input, options);
    ASSERT_TRUE(steps.empty() ? input.in_container && input.init_failure == InitFailureKind::uvm
                              : steps[0].kind == test)
        << combination_index;
    for (size_t i = 1; i < steps.size(); ++i) {
      ASSERT_GT(steps[i].kind, steps[i - 1].kind) << combination_index;
      const char* rule = find_violated_rule(steps[i], input, options);
      ASSERT_EQ(steps[i].blockers.empty(), rule == nullptr)
          << combination_index << " step " << i << ": " << (rule != nullptr ? rule : "blocked");
    }
  }
}

}  // namespace
}  // namespace cuwarden::recover
