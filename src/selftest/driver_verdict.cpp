#include "selftest/driver_verdict.h"

#include <algorithm>

namespace cuwarden::selftest {
namespace {

// A failure to initialize is the only driver fault that a pass disproves.
bool is_testable(const gpu::Gpu& gpu, const gpu::HealthAssessment& assessment) {
  const auto is_initialization = [](const gpu::DriverFault& fault) {
    return fault.source == gpu::FaultSource::initialization;
  };
  return !gpu.uuid.empty() && std::ranges::all_of(assessment.driver.faults, is_initialization);
}

}  // namespace

void apply_driver_verdict(Result& result, const gpu::HealthAssessment& assessment) {
  for (const gpu::DriverFault& fault : assessment.driver.faults) {
    result.verdict = Verdict::fail;
    result.reason.clear();
    result.failures.push_back({.unit = "driver", .summary = fault.detail});
  }
  if (result.verdict == Verdict::pass && !assessment.unknown_action_message.empty()) {
    result.verdict = Verdict::untested;
    result.reason = assessment.unknown_action_message;
  }
}

std::vector<Result> check_health(const std::vector<gpu::Gpu>& gpus, const gpu::HealthReport& health,
                                 const Options& options) {
  std::vector<std::string> uuids;
  for (const gpu::Gpu& gpu : gpus) {
    if (is_testable(gpu, health.get_assessment(gpu))) uuids.push_back(gpu.uuid);
  }
  const std::vector<Result> tests = run_tests(uuids, options);
  const gpu::HealthReport health_after = uuids.empty() ? health : gpu::update_health();

  std::vector<Result> results;
  for (const gpu::Gpu& gpu : gpus) {
    const auto test = std::ranges::find(tests, gpu.uuid, &Result::uuid);
    const bool was_tested = test != tests.end();
    Result result = was_tested ? *test : Result{.uuid = gpu.uuid, .level = options.level, .reason = gpu.error};
    apply_driver_verdict(result, (was_tested ? health_after : health).get_assessment(gpu));
    if (gpu.lost && !was_tested) result.failures.at(0) = {"bus", "the GPU has fallen off the bus"};
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace cuwarden::selftest
