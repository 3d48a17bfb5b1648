#include "gpu/health/assessment.h"

#include <algorithm>
#include <format>

namespace cuwarden::gpu {
namespace {

// The lines of one failure are logged both before and after its Xid 154.
constexpr double kSameFailureSeconds = 1;

void add_fault(HealthAssessment& assessment, Action action, std::string text) {
  assessment.health = Health::faulty;
  assessment.required_action = std::max(assessment.required_action, action);
  if (std::ranges::count(assessment.faults, text) == 0) assessment.faults.push_back(std::move(text));
}

void add_reading_faults(DriverState& driver, const Gpu& gpu) {
  if (gpu.lost) {
    driver.add_fault({"it has fallen off the bus", Action::reboot, FaultSource::reading, gpu.query_uptime});
  } else if (gpu.recovery_action >= Action::reset_gpu) {
    driver.add_fault(
        {std::format("the driver asks for a {}", gpu.recovery_action == Action::reboot ? "reboot" : "reset"),
         *gpu.recovery_action, FaultSource::recovery_action, gpu.query_uptime});
  }
  if (gpu.remap_failed == true) {
    driver.add_fault({"it could not remap a faulty memory row, so the card must be replaced", Action::none,
                      FaultSource::reading, gpu.query_uptime});
  }
}

// Returns the faults of the readings, the history and the log that still apply.
DriverState get_driver_state(const Gpu& gpu, const History& history, const std::vector<XidEvent>& xids,
                             std::string_view boot_id) {
  DriverState previous = history.driver;
  double last_change_uptime = 0;
  for (const XidEvent& event : xids) {
    if (event.meaning.action >= Action::reset_gpu) previous.add_fault(make_driver_fault(event));
    if (event.code == kRecoveryActionXid && event.meaning.action < Action::reset_gpu && event.meaning.known &&
        !is_warning(event))
      last_change_uptime = std::max(last_change_uptime, event.uptime.value_or(0));
  }

  DriverState current{.boot = history.driver.boot, .reset_uptime = history.driver.reset_uptime};
  add_reading_faults(current, gpu);
  const auto predates_readings = [&](const DriverFault& fault) { return fault.uptime < gpu.query_uptime; };
  // The driver withdraws its request for a reset only once the GPU has been reset.
  for (const DriverFault& fault : previous.faults) {
    const bool is_withdrawn =
        gpu.recovery_action && *gpu.recovery_action < Action::reset_gpu && predates_readings(fault);
    if (fault.source == FaultSource::recovery_action && is_withdrawn)
      current.reset_uptime =
          std::max(current.reset_uptime, std::min(fault.uptime + kSameFailureSeconds, gpu.query_uptime));
    if (fault.source == FaultSource::recovery_action && fault.uptime < last_change_uptime) {
      current.reset_uptime = std::max(current.reset_uptime, last_change_uptime);
    }
  }

  const auto is_cleared = [&](const DriverFault& fault) {
    switch (fault.source) {
      case FaultSource::recovery_action:
        return (gpu.recovery_action && predates_readings(fault)) || fault.uptime < last_change_uptime;
      case FaultSource::reading: return gpu.error.empty() && predates_readings(fault);
      case FaultSource::initialization:
        return history.last_pass && history.last_pass->boot == boot_id && history.last_pass->uptime > fault.uptime;
      case FaultSource::xid: break;
    }
    return false;
  };
  for (const DriverFault& fault : previous.faults) {
    if (fault.uptime > current.reset_uptime && !is_cleared(fault)) current.add_fault(fault);
  }
  return current;
}

void add_reading_warnings(HealthAssessment& assessment, const Gpu& gpu) {
  if (!gpu.error.empty() && !gpu.lost && gpu.recovery_action < Action::reset_gpu) {
    assessment.health = Health::unknown;
    assessment.warnings.push_back(gpu.error);
  }
  if (gpu.unknown_recovery_action) {
    assessment.health = Health::unknown;
    assessment.unknown_action_message = std::format(
        "the driver asks for recovery action {}, which this cuwarden does not know", *gpu.unknown_recovery_action);
    assessment.warnings.push_back(assessment.unknown_action_message);
  }
  if (gpu.recovery_action == Action::restart_program)
    assessment.warnings.emplace_back("the driver asks that work between GPUs be stopped");
  if (gpu.remap_pending == true)
    assessment.warnings.emplace_back("a faulty memory row will be remapped at the next reset");
  if (gpu.ecc_uncorrected > 0U)
    assessment.warnings.push_back(
        std::format("uncorrected ECC errors since the driver loaded: {}", *gpu.ecc_uncorrected));
  for (const std::string& reason : gpu.throttling) {
    if (reason != "power-cap") assessment.warnings.push_back(std::format("it is throttling ({})", reason));
  }
}

void add_xid_warnings(HealthAssessment& assessment, const std::vector<XidEvent>& xids) {
  for (const XidEvent& event : xids) {
    const bool predates_reset = event.uptime && *event.uptime <= assessment.driver.reset_uptime;
    if (is_warning(event) && !predates_reset && std::ranges::count(assessment.warnings, format_xid_label(event)) == 0)
      assessment.warnings.push_back(format_xid_label(event));
  }
}

}  // namespace

int get_exit_status(Health health) { return health == Health::healthy ? 0 : health == Health::faulty ? 1 : 3; }

HealthAssessment assess_health(const Gpu& gpu, const History& history, const std::vector<XidEvent>& xids,
                               std::string_view boot_id) {
  HealthAssessment assessment{.driver = get_driver_state(gpu, history, xids, boot_id)};
  add_reading_warnings(assessment, gpu);
  add_xid_warnings(assessment, xids);
  for (const DriverFault& fault : assessment.driver.faults) add_fault(assessment, fault.action, fault.detail);
  if (const auto& quarantine = history.quarantine) {
    const bool persists_after_reboot = assessment.required_action == Action::reboot &&
                                       (quarantine->failed_after_reboot || quarantine->test.boot != boot_id);
    add_fault(
        assessment, persists_after_reboot ? Action::power_cycle : Action::none,
        std::format("quarantined until it passes the {} test: {}", quarantine->test.level, quarantine->test.detail));
  }
  if (!history.unfinished_jobs.empty()) {
    assessment.warnings.push_back(std::format("not tested since a job was killed or never finished ({})",
                                              history.unfinished_jobs.back().program));
  }
  return assessment;
}

DriverFault make_driver_fault(const XidEvent& event) {
  DriverFault fault{format_xid_label(event), event.meaning.action, FaultSource::xid,
                    event.uptime.value_or(get_uptime())};
  if (event.code == kRecoveryActionXid) fault.source = FaultSource::recovery_action;
  if (event.initialization_failed) fault.source = FaultSource::initialization;
  return fault;
}

std::string format_xid_label(const XidEvent& event) {
  return event.code ? std::format("Xid {}: {}", *event.code, event.meaning.text) : event.meaning.text;
}

}  // namespace cuwarden::gpu
