// Combines a self-test with the driver's verdict. A GPU can compute correctly and still need a reset.
#pragma once

#include "gpu/health/health_report.h"
#include "selftest/runner.h"

namespace cuwarden::selftest {

// A driver fault fails `result`, and an unknown recovery action turns a pass into untested.
void apply_driver_verdict(Result& result, const gpu::HealthAssessment& assessment);

// Returns a result for each of `gpus`, in order. A GPU with a driver fault in `health` fails without being tested. For
// the others the driver is queried again after the test. Blocks until all tests finish.
std::vector<Result> check_health(const std::vector<gpu::Gpu>& gpus, const gpu::HealthReport& health,
                                 const Options& options = {});

}  // namespace cuwarden::selftest
