// Samples a GPU's temperature, power, throttling and ECC counters during a test. ECC hides a flipped bit from a memory
// test, so only the counters show it.
#pragma once

#include <thread>

#include "gpu/device/inventory.h"
#include "selftest/result.h"

namespace cuwarden::selftest {

// Adds the measurements, notes and failures that follow from `readings`, oldest first, to `result`.
void evaluate_readings(const std::vector<gpu::Gpu>& readings, Result& result);

class SensorMonitor {
 public:
  // Construct it before the test's own context, so that other jobs can be detected.
  explicit SensorMonitor(std::string uuid);

  bool has_other_jobs() const { return has_other_jobs_; }

  void finish_monitoring(Result& result);

 private:
  void read_sensors(gpu::Detail detail);

  std::string uuid_;
  std::vector<gpu::Gpu> readings_;
  bool has_other_jobs_ = false;
  std::jthread reader_;
};

}  // namespace cuwarden::selftest
