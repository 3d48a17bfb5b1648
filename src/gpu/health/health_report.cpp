#include "gpu/health/health_report.h"

#include <algorithm>

#include "gpu/device/helper_protocol.h"
#include "gpu/health/json.h"

namespace cuwarden::gpu {
namespace {

void store_driver_state(GpuHealth& health) {
  if (health.gpu.uuid.empty() || health.assessment.driver == health.history.driver) return;
  try {
    // Assessed again under the lock, because another process may have stored a fault or a reset meanwhile.
    update_history(health.gpu.uuid, [&](History& history) {
      history.driver = assess_health(health.gpu, history, health.xids, read_boot_id()).driver;
    });
  } catch (const std::exception& error) {
    health.assessment.warnings.push_back(std::string("the driver's verdict was not stored: ") + error.what());
  }
}

}  // namespace

GpuHealth evaluate_gpu(const Gpu& gpu, const KernelLog& log) {
  GpuHealth health{.gpu = gpu};
  std::ranges::copy_if(log.events, std::back_inserter(health.xids), [&](const XidEvent& event) {
    return event.pci.empty() ? is_machine_wide(event) : event.pci == gpu.pci;
  });
  std::ranges::stable_sort(health.xids, {}, &XidEvent::uptime);
  const HistoryResult history = gpu.uuid.empty() ? HistoryResult() : try_load_history(gpu.uuid);
  if (history) health.history = *history;
  health.assessment = assess_health(gpu, health.history, health.xids, read_boot_id());
  if (!history) {
    health.assessment.health = std::max(health.assessment.health, Health::unknown);
    health.assessment.warnings.push_back(history.error());
  }
  return health;
}

HealthAssessment HealthReport::get_assessment(const Gpu& gpu) const {
  const auto found = std::ranges::find_if(inventory.gpus, [&](const Gpu& listed) {
    return gpu.uuid.empty() ? listed.index == gpu.index : listed.uuid == gpu.uuid;
  });
  return found == inventory.gpus.end() ? HealthAssessment() : assessments.at(found - inventory.gpus.begin());
}

HealthReport update_health(std::chrono::nanoseconds timeout) {
  return update_health(read_current_boot_log(timeout).value_or(KernelLog()), timeout);
}

HealthReport update_health(const KernelLog& log, std::chrono::nanoseconds timeout) {
  HealthReport report{.inventory = list_gpus(Detail::errors, timeout)};
  for (const Gpu& gpu : report.inventory.gpus) {
    GpuHealth health = evaluate_gpu(gpu, log);
    store_driver_state(health);
    report.assessments.push_back(std::move(health.assessment));
  }
  return report;
}

HealthQuery::HealthQuery()
    : helper_({.argv = make_helper_command(kHelperCommand, {"health"}), .timeout = std::chrono::seconds(60)}) {}

HealthReport HealthQuery::get_report() const {
  const Json json = Json::try_parse_text(helper_.get_result().stdout_text);
  return json.is_object() ? from_json<HealthReport>(json, kHealthReportFields) : HealthReport();
}

void record_driver_fault(std::string_view uuid, const XidEvent& event) {
  DriverFault fault = make_driver_fault(event);
  fault.uptime = get_uptime();  // the kernel log's clock can lag behind the `reset_uptime` that is stored
  update_history(uuid, [&](History& history) { history.driver.add_fault(fault); });
}

}  // namespace cuwarden::gpu
