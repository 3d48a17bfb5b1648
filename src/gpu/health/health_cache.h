// Keeps the cost of the health verdict out of `run`'s start-up. Starting NVML takes 20 ms or more, so a verdict
// without faults is reused for a few seconds. Faults need no cache: they are in the GPUs' histories.
#pragma once

#include <chrono>

#include "gpu/health/health_report.h"

namespace cuwarden::gpu {

// Returns the cache lifetime of a verdict whose query took `query_duration`, such that queries take 0.5% of the time.
std::chrono::nanoseconds get_verdict_lifetime(std::chrono::nanoseconds query_duration);

// Like update_health(), with a short timeout. Returns an empty report, without starting NVML, if a verdict without
// faults is cached or if the query would have to initialize an idle GPU.
HealthReport update_health_if_stale();

void invalidate_health_cache();

}  // namespace cuwarden::gpu
