// The state of the machine's GPUs, collected without running a kernel: the output of `status` and the input of
// `recover`.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "gpu/health/health_report.h"
#include "gpu/health/init_failure.h"

namespace cuwarden::gpu {

struct GpuStatus : GpuHealth {
  std::optional<int> cuda_index;  // under the caller's CUDA_VISIBLE_DEVICES
  std::optional<bool> watchdog;
};

struct SystemStatus {
  std::string driver_version;
  std::string nvml_error;
  std::optional<InitFailure> init_failure;
  bool is_log_readable = false;
  std::vector<GpuStatus> gpus;

  Health get_health() const;
};

// `timeout` applies to each driver query.
SystemStatus collect_system_status(std::chrono::nanoseconds timeout);

std::string format_status_text(const SystemStatus& system_status);
std::string format_status_json(const SystemStatus& system_status);

}  // namespace cuwarden::gpu
