#include "selftest/sensors.h"

#include <algorithm>
#include <condition_variable>
#include <format>
#include <mutex>

#include "base/text.h"

namespace cuwarden::selftest {
namespace {

using namespace std::chrono_literals;

std::optional<uint64_t> compute_increase(std::optional<uint64_t> before, std::optional<uint64_t> after) {
  return before && after && *after >= *before ? std::optional(*after - *before) : std::nullopt;
}

}  // namespace

void evaluate_readings(const std::vector<gpu::Gpu>& readings, Result& result) {
  if (readings.size() < 2) {
    result.notes.emplace_back("temperature and ECC counters were not monitored, because NVML did not respond");
    return;
  }
  Measurements& measured = result.measured;
  for (const gpu::Gpu& reading : readings) {
    if (reading.temperature)
      measured.peak_celsius = std::max<uint32_t>(measured.peak_celsius.value_or(0), *reading.temperature);
    measured.peak_watts = std::max(measured.peak_watts, reading.power);
    for (const std::string& cause : reading.throttling) {
      if (std::ranges::count(measured.throttling, cause) != 0) continue;
      measured.throttling.push_back(cause);
      if (cause != "power-cap")
        result.notes.push_back(std::format("the GPU throttled ({}): check its cooling and power supply", cause));
    }
  }
  measured.corrected_ecc_errors = compute_increase(readings.front().ecc_corrected, readings.back().ecc_corrected);
  if (measured.corrected_ecc_errors > 0U) {
    result.notes.push_back(std::format(
        "ECC corrected errors during the test ({}): the results were correct, but the memory may be degrading",
        format_count(*measured.corrected_ecc_errors)));
  }
  if (const auto errors = compute_increase(readings.front().ecc_uncorrected, readings.back().ecc_uncorrected);
      errors > 0U) {
    result.failures.push_back(
        {.unit = "ecc",
         .summary = std::format("ECC found errors that it could not correct ({})", format_count(*errors)),
         .count = *errors});
  }
}

SensorMonitor::SensorMonitor(std::string uuid) : uuid_(std::move(uuid)) {
  read_sensors(gpu::Detail::processes);
  // A daemon such as nvidia-persistenced has the GPU open without using its memory.
  has_other_jobs_ = !readings_.empty() && std::ranges::any_of(readings_[0].processes,
                                                              [](auto& process) { return process.memory.has_value(); });
  reader_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wakeup;
    while (!wakeup.wait_for(lock, stop, 1s, [&] { return stop.stop_requested(); })) read_sensors(gpu::Detail::readings);
  });
}

void SensorMonitor::read_sensors(gpu::Detail detail) {
  for (gpu::Gpu& reading : gpu::list_gpus(detail, 5s).gpus) {
    if (reading.uuid == uuid_ && reading.error.empty()) readings_.push_back(std::move(reading));
  }
}

void SensorMonitor::finish_monitoring(Result& result) {
  reader_ = {};
  read_sensors(gpu::Detail::readings);
  evaluate_readings(readings_, result);
}

}  // namespace cuwarden::selftest
