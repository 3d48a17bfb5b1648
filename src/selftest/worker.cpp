#include "selftest/worker.h"

#include <unistd.h>

#include <format>
#include <ranges>

#include "base/files.h"
#include "core/environment.h"
#include "gpu/device/cuda_devices.h"
#include "selftest/compute.h"
#include "selftest/json.h"
#include "selftest/memory.h"
#include "selftest/sensors.h"

namespace cuwarden::selftest {
namespace {

void send_to_parent(const Json& message) { write_all(STDOUT_FILENO, message.to_string() + "\n", "standard output"); }

// Of several MIG instances in CUDA_VISIBLE_DEVICES, keeps the one on the GPU `uuid`, so that it is CUDA's device 0.
void select_mig_instance(const std::string& uuid) {
  const std::string devices = get_environment_variable("CUDA_VISIBLE_DEVICES");
  if (!devices.starts_with("MIG-") || devices.find(',') == std::string::npos) return;
  for (const auto part : std::views::split(devices, ',')) {
    const std::string instance(part.begin(), part.end());
    if (gpu::find_parent_gpu(instance) != uuid) continue;
    setenv("CUDA_VISIBLE_DEVICES", instance.c_str(), 1);
    return;
  }
}

// The long stages are skipped after a failure. Memory is tested last, after the burn-in has heated it.
void test_gpu(TestContext& context) {
  if (Device::get_uuid() != context.result.uuid)
    throw std::runtime_error("CUDA device 0 is " + Device::get_uuid() + " instead of the requested GPU");
  if (Device::is_mig_instance()) context.result.notes.emplace_back("only one of the GPU's MIG instances was tested");
  context.result.coverage.sm_count = context.device.sm_count;
  MemoryTests memory(context);
  ComputeTests compute(context);
  memory.test_copies();
  compute.test_each_unit();
  if (context.options.level == Level::burn && context.result.failures.empty()) compute.run_burn_in();
  if (context.result.failures.empty()) memory.test_memory();
}

void set_verdict(Result& result) {
  const Coverage& coverage = result.coverage;
  if (result.reason.empty() && coverage.tested_sm_count < coverage.sm_count) {
    result.reason = std::format("only {} of {} SMs could be reached", coverage.tested_sm_count, coverage.sm_count);
  }
  if (!result.failures.empty()) result.reason.clear();
  result.verdict = !result.failures.empty() ? Verdict::fail : result.reason.empty() ? Verdict::pass : Verdict::untested;
}

}  // namespace

std::string format_step_context(std::string_view step) {
  return step == kStartingStep ? "while CUDA started" : std::format("in the {} test", step);
}

void run_worker(const std::string& uuid, const std::string& peer_uuid, Options options) {
  Result result{.uuid = uuid, .level = options.level};
  std::string step = kStartingStep;
  options.on_progress = [&](const Progress& progress) {
    step = progress.step;
    send_to_parent(Json().add_member("step", step).add_member("fraction", progress.fraction));
  };
  std::optional<SensorMonitor> sensors;
  bool under_mps = false;
  try {
    if (peer_uuid.empty()) select_mig_instance(uuid);
    if (options.level != Level::quick && peer_uuid.empty()) sensors.emplace(uuid);
    under_mps = is_mps_client();
    TestContext context(result, options);
    context.device.is_shared |= sensors && sensors->has_other_jobs();
    if (context.device.is_shared) send_to_parent(Json().add_member("shared", true));
    if (peer_uuid.empty()) {
      test_gpu(context);
    } else {
      MemoryTests(context).test_peer(peer_uuid);
    }
  } catch (const Fault& fault) {
    const std::string summary = std::format("{} {}", fault.what(), format_step_context(step));
    if (dynamic_cast<const Timeout*>(&fault) != nullptr) send_to_parent(Json().add_member("timeout", true));
    if (under_mps && dynamic_cast<const KernelException*>(&fault) != nullptr) {
      result.reason = summary + ", which under MPS can be another client's fault";
    } else {
      result.failures.push_back({.unit = step, .summary = summary, .sm = fault.sm});
    }
  } catch (const std::exception& error) {
    result.reason = error.what();
  }
  if (sensors) sensors->finish_monitoring(result);
  set_verdict(result);
  send_to_parent(Json().add_member("result", to_json(result, kResultFields)));
}

}  // namespace cuwarden::selftest
