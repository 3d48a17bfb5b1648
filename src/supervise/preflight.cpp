#include "supervise/preflight.h"

#include <algorithm>
#include <format>

#include "gpu/health/health_cache.h"
#include "selftest/runner.h"
#include "supervise/history/history_format.h"
#include "supervise/process/log.h"

namespace cuwarden::supervise {
namespace {

[[noreturn]] void throw_quarantine_error(const gpu::Gpu& gpu, std::string_view reason, size_t visible_count) {
  throw std::runtime_error(
      std::format("{} is quarantined, since {}. {} Next: cuwarden recover --gpu {}", format_gpu_label(gpu), reason,
                  visible_count > 1 ? "Choose others with --gpu or CUDA_VISIBLE_DEVICES, or give --use-quarantined."
                                    : "To run on it anyway, give --use-quarantined.",
                  gpu.index));
}

void check_driver_faults(const std::vector<gpu::Gpu>& visible_devices, const gpu::HealthReport& health) {
  for (const gpu::Gpu& gpu : visible_devices) {
    const gpu::HealthAssessment assessment = health.get_assessment(gpu);
    if (!assessment.unknown_action_message.empty())
      log_message(std::format("{}: {}", format_gpu_label(gpu), assessment.unknown_action_message));
    if (assessment.driver.faults.empty()) continue;
    const gpu::DriverFault& fault = assessment.driver.faults.front();
    std::string reason = "the driver reported a fault: " + fault.detail;
    // A reset by another tool cannot be detected.
    if (fault.source == gpu::FaultSource::xid)
      reason += std::format(". If it has been reset since, run `cuwarden recover --gpu {} --clear`", gpu.index);
    throw_quarantine_error(gpu, reason, visible_devices.size());
  }
}

}  // namespace

void select_gpu(const std::string& id) {
  const gpu::Inventory inventory = gpu::list_gpus(gpu::Detail::identity);
  if (inventory.gpus.empty() && !inventory.error.empty())
    throw std::runtime_error("--gpu needs the list of GPUs, but " + inventory.error);
  setenv("CUDA_VISIBLE_DEVICES", gpu::find_gpu(inventory.gpus, id).uuid.c_str(), 1);
}

void check_gpu_health(const Options& options) {
  if (options.use_quarantined && !options.test_gpus) return;
  std::map<std::string, gpu::HistoryResult> flagged_gpus = gpu::list_flagged_gpus();
  if (flagged_gpus.empty() && options.use_quarantined) return;
  const gpu::HealthReport health = flagged_gpus.empty() ? gpu::update_health_if_stale() : gpu::update_health();
  if (flagged_gpus.empty() && std::ranges::all_of(health.assessments, &gpu::HealthAssessment::allows_work)) return;
  const std::vector<gpu::Gpu> visible_devices = gpu::list_visible_gpus(health.inventory.gpus);
  if (!options.use_quarantined) check_driver_faults(visible_devices, health);

  std::vector<std::string> uuids_to_test;
  for (const gpu::Gpu& gpu : visible_devices) {
    if (!flagged_gpus.contains(gpu.uuid)) continue;
    const gpu::HistoryResult& history = flagged_gpus.at(gpu.uuid);
    if (!history)
      log_message(
          std::format("cannot determine whether {} is quarantined: {}", format_gpu_label(gpu), history.error()));
    const bool needs_test = !history || (!history->unfinished_jobs.empty() && !history->quarantine);
    if (needs_test && options.test_gpus) uuids_to_test.push_back(gpu.uuid);
  }
  for (const selftest::Result& result :
       uuids_to_test.empty() ? std::vector<selftest::Result>() : selftest::run_tests(uuids_to_test)) {
    if (result.verdict == selftest::Verdict::pass) continue;
    const gpu::Gpu gpu = gpu::find_gpu(visible_devices, result.uuid);
    gpu::HistoryResult& history = flagged_gpus.at(gpu.uuid);
    if (history) {
      log_message(std::format("the last job on {} was killed or never finished, so it gets the quick test: {}",
                              format_gpu_label(gpu), summarize_result(result)));
    }
    // A failure applies to this run even if it could not be recorded.
    if (result.verdict == selftest::Verdict::fail)
      history = gpu::History{.quarantine = gpu::Quarantine{make_test_record(result)}};
  }

  for (const gpu::Gpu& gpu : visible_devices) {
    if (!flagged_gpus.contains(gpu.uuid) || options.use_quarantined) continue;
    const gpu::HistoryResult& history = flagged_gpus.at(gpu.uuid);
    if (!history || !history->quarantine) continue;
    const gpu::TestRecord& test = history->quarantine->test;
    throw_quarantine_error(
        gpu,
        std::format("it failed the {} test on {}: {}", test.level, format_time(test.time, "%F at %R"), test.detail),
        visible_devices.size());
  }
}

}  // namespace cuwarden::supervise
