#include "recover/plan_executor.h"

#include <algorithm>
#include <format>

#include "gpu/health/health_report.h"
#include "recover/plan_text.h"
#include "recover/step_executor.h"
#include "selftest/runner.h"

namespace cuwarden::recover {
namespace {

using gpu::Action;
using gpu::GpuStatus;
using gpu::Health;

// Only a pass at the level that failed clears a quarantine.
selftest::Level select_test_level(const gpu::History& history) {
  for (const selftest::Level level : {selftest::Level::memory, selftest::Level::burn}) {
    if (history.quarantine && history.quarantine->test.level == to_string(level)) return level;
  }
  return selftest::Level::quick;
}

class PlanExecutor {
 public:
  PlanExecutor(const GpuStatus& target, Health health, const RecoveryOptions& options, const Printer& print)
      : target_(target), options_(options), print_(print), health_(health), assessment_(target.assessment) {}

  Outcome execute_steps(std::span<const Step> steps) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const Step& step = steps[i];
      if (step.needs_fault() && health_ != Health::faulty) break;
      // A blocked step is never replaced by a more disruptive one.
      if (!step.blockers.empty()) return report_failure(steps.subspan(i));
      print_(std::format("  {}. {}", i + 1, get_step_title(step.kind)));
      const StepResult result = execute_step(step, target_.gpu, options_, print_);
      if (result == StepResult::interrupted) return Outcome::unknown;
      if (result == StepResult::done && step.kind >= StepKind::reset) record_reset();
      if (result == StepResult::done && passes_test()) return report_success(step);
      if (result == StepResult::unrecoverable) health_ = Health::faulty;
      if (result == StepResult::unrecoverable || assessment_.required_action >= Action::reboot || remap_failed_) break;
    }
    return report_failure({});
  }

 private:
  void record_reset() {
    if (target_.gpu.mig == true) print_("     create its MIG instances again: a reset destroys them");
    reset_uptime_ = gpu::get_uptime();
    try {
      if (!target_.gpu.uuid.empty()) gpu::record_reset(target_.gpu.uuid);
    } catch (const std::exception& error) {
      print_(std::format("     the reset was not recorded: {}", error.what()));
    }
  }

  bool passes_test() {
    const gpu::Gpu& gpu = target_.gpu;
    if (gpu.uuid.empty()) {
      print_("     could not test: the driver does not give its UUID");
      return false;
    }
    const selftest::Result result =
        selftest::run_tests({gpu.uuid}, {.level = select_test_level(target_.history)}).at(0);
    print_("     " + summarize_result(result));
    if (result.verdict == selftest::Verdict::fail) health_ = Health::faulty;
    if (result.verdict == selftest::Verdict::untested && health_ == Health::healthy) health_ = Health::unknown;
    if (result.verdict == selftest::Verdict::pass) assessment_ = {};

    // A GPU can compute correctly and still need a reset. Indices may have changed since the plan was made.
    const gpu::HealthReport report = gpu::update_health(options_.timeout);
    const gpu::HealthAssessment current = report.get_assessment(gpu);
    std::vector<gpu::DriverFault> faults = current.driver.faults;
    // In case the reset could not be recorded.
    std::erase_if(faults, [&](const gpu::DriverFault& fault) { return fault.uptime < reset_uptime_; });
    remap_failed_ = std::ranges::any_of(report.inventory.gpus, [&](const gpu::Gpu& listed) {
      return listed.uuid == gpu.uuid && listed.remap_failed == true;
    });
    if (!faults.empty()) assessment_.faults.clear();
    for (const gpu::DriverFault& fault : faults) {
      print_("     " + fault.detail);
      health_ = Health::faulty;
      assessment_.faults.push_back(fault.detail);
      assessment_.required_action = std::max(assessment_.required_action, fault.action);
    }
    if (!current.unknown_action_message.empty()) print_("     " + current.unknown_action_message);
    return result.verdict == selftest::Verdict::pass && faults.empty() && current.unknown_action_message.empty();
  }

  void print_stale_processes() const {
    for (const gpu::GpuProcess& process : target_.gpu.processes) {
      if (process.stopped || process.orphaned)
        print_(std::format("It is still held by {}.", format_process_label(process)));
    }
  }

  Outcome report_success(const Step& step) const {
    if (step.kind != StepKind::test) {
      print_("The GPU passes its test again.");
      return Outcome::recovered;
    }
    print_("The GPU passes its test, so nothing was changed.");
    print_stale_processes();
    return Outcome::healthy;
  }

  Outcome report_failure(std::span<const Step> remaining_steps) const {
    if (health_ != Health::faulty) {
      print_("The GPU could not be tested, and nothing shows that it is faulty, so nothing was changed.");
      print_stale_processes();
      return Outcome::unknown;
    }
    const bool failed_after_reboot = quarantine_gpu();
    if (!remap_failed_ && !print_next_steps(remaining_steps, target_.gpu, options_, print_)) {
      print_(gpu::get_action_advice(failed_after_reboot ? Action::power_cycle : Action::reboot));
    }
    return Outcome::faulty;
  }

  // A failed test has already quarantined the GPU, but a lost GPU cannot be tested. Returns true if the GPU also failed
  // in an earlier boot.
  bool quarantine_gpu() const {
    const std::string& uuid = target_.gpu.uuid;
    if (uuid.empty()) return false;
    try {
      const auto quarantine = gpu::load_history(uuid).quarantine;
      const bool is_new_failure = !quarantine || quarantine->test.boot != gpu::read_boot_id();
      if (is_new_failure && (assessment_.required_action >= Action::reset_gpu || remap_failed_) &&
          !assessment_.faults.empty()) {
        gpu::record_test(uuid, {"quick", gpu::Verdict::fail, assessment_.faults[0]});
      }
      const auto stored_quarantine = gpu::load_history(uuid).quarantine;
      if (stored_quarantine) print_("The GPU stays quarantined until it passes.");
      return stored_quarantine && stored_quarantine->failed_after_reboot;
    } catch (const std::exception& error) {
      print_(std::format("The GPU could not be quarantined: {}", error.what()));
      return false;
    }
  }

  const GpuStatus& target_;
  const RecoveryOptions& options_;
  const Printer& print_;
  Health health_;
  gpu::HealthAssessment assessment_;
  bool remap_failed_ = false;
  double reset_uptime_ = 0;
};

}  // namespace

Outcome execute_plan(std::span<const Step> steps, const GpuStatus& target, Health health,
                     const RecoveryOptions& options, const Printer& print) {
  return PlanExecutor(target, health, options, print).execute_steps(steps);
}

}  // namespace cuwarden::recover
