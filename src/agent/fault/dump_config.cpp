#include "agent/fault/dump_config.h"

#include <unistd.h>

#include <ranges>

#include "agent/fault/dump_receiver.h"
#include "agent/runtime/agent_state.h"
#include "agent/runtime/driver_api.h"
#include "agent/runtime/streams.h"

namespace cuwarden::agent {
namespace {

using trace::DumpDisabledReason;

constexpr int kFirstDriverWithSmErrors = 12050;  // driver 555

bool has_variable(std::initializer_list<std::string_view> prefixes) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    for (const std::string_view prefix : prefixes) {
      if (std::string_view(*entry).starts_with(prefix) && !std::string_view(*entry).ends_with("=0")) return true;
    }
  }
  return false;
}

bool has_matching_device(const auto& matches) {
  int count = 0;
  DRIVER(cuDeviceGetCount)(&count);
  for (CUdevice device = 0; device < count; ++device) {
    if (matches(device)) return true;
  }
  return false;
}

DumpDisabledReason find_disabled_reason() {
  if (!get_process().settings.dumps) return DumpDisabledReason::by_option;
  if (get_process().header.driver_version < kFirstDriverWithSmErrors) return DumpDisabledReason::old_driver;
  if (has_variable({"CUDA_ENABLE_COREDUMP_ON_EXCEPTION=", "CUDA_ENABLE_USER_TRIGGERED_COREDUMP=", "CUDA_COREDUMP_FILE=",
                    "CUDA_COREDUMP_PIPE=", "CUDA_COREDUMP_GENERATION_FLAGS=", "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP=",
                    "CUDA_ENABLE_CPU_COREDUMP_ON_EXCEPTION=", "CUDA_DEVICE_WAITS_ON_EXCEPTION="})) {
    return DumpDisabledReason::user_settings;
  }
  if (has_variable({"CUDA_INJECTION64_PATH=", "NV_SANITIZER_INJECTION_", "NV_COMPUTE_PROFILER_", "NV_NSIGHT_INJECTION_",
                    "NSYS_PROFILING_SESSION_ID=", "CUDBG_", "CUDA_DEBUGGER_"})) {
    return DumpDisabledReason::nvidia_tool;
  }
  // One client's dump faults every client.
  if (has_matching_device(
          [](CUdevice device) { return query_device_attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device) != 0; })) {
    return DumpDisabledReason::mps;
  }
  const auto is_unsupported = [](CUdevice device) {
    return query_device_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED, device) != 0 || has_primary_context(device) ||
           query_device_attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, device) == 0;
  };
  const bool wsl = access("/dev/dxg", F_OK) == 0;
  return wsl || has_matching_device(is_unsupported) ? DumpDisabledReason::unsupported : DumpDisabledReason::none;
}

// The original values of the settings that the agent changed, in the order of the changes.
auto& original_settings = make_immortal<std::vector<std::pair<CUcoredumpSettings, std::string>>>();

bool set_dump_attribute(CUcoredumpSettings setting, void* value, size_t size) {
  constexpr size_t kMaxValueSize = 1024;
  std::string original(kMaxValueSize, '\0');
  // The driver takes only the exact size of a number.
  size_t original_size = setting == CU_COREDUMP_FILE || setting == CU_COREDUMP_PIPE ? original.size() : size;
  if (DRIVER(cuCoredumpGetAttributeGlobal)(setting, original.data(), &original_size) == CUDA_SUCCESS) {
    original_settings.emplace_back(setting, original.substr(0, original_size));
  }
  return DRIVER(cuCoredumpSetAttributeGlobal)(setting, value, &size) == CUDA_SUCCESS;
}

bool set_dump_attribute(CUcoredumpSettings setting, std::string path) {
  return set_dump_attribute(setting, path.data(), path.size() + 1);
}

bool configure_dumps() {
  const std::string file = start_dump_receiver();
  unsigned flags = CU_COREDUMP_LIGHTWEIGHT_FLAGS | CU_COREDUMP_SKIP_ABORT;
  bool is_enabled = true;
  if (file.empty() || !set_dump_attribute(CU_COREDUMP_FILE, file) ||
      !set_dump_attribute(CU_COREDUMP_GENERATION_FLAGS, &flags, sizeof flags) ||
      !set_dump_attribute(CU_COREDUMP_ENABLE_ON_EXCEPTION, &is_enabled, sizeof is_enabled)) {
    return false;
  }
  // In this order: once the trigger is on, the driver has made its pipe.
  if (set_dump_attribute(CU_COREDUMP_PIPE, get_process().stem + trace::kTriggerSuffix))
    set_dump_attribute(CU_COREDUMP_ENABLE_USER_TRIGGER, &is_enabled, sizeof is_enabled);
  return true;
}

}  // namespace

void enable_dumps() {
  DumpDisabledReason reason = find_disabled_reason();
  if (reason == DumpDisabledReason::none && !configure_dumps()) reason = DumpDisabledReason::unsupported;
  get_process().header.dump_disabled_reason = reason;
  if (reason == DumpDisabledReason::none) get_process().header.dump = trace::DumpState::enabled;
}

void restore_dump_settings() {
  CUcontext current = nullptr;
  DRIVER(cuCtxGetCurrent)(&current);
  if (current != nullptr || has_matching_device(has_primary_context) || !list_contexts().empty()) return;
  auto expected = trace::DumpState::enabled;
  if (!get_process().header.dump.compare_exchange_strong(expected, trace::DumpState::disabled)) return;
  get_process().header.dump_disabled_reason = DumpDisabledReason::user_settings;
  for (auto& [setting, value] : original_settings | std::views::reverse) {
    size_t size = value.size();
    DRIVER(cuCoredumpSetAttributeGlobal)(setting, value.data(), &size);
  }
}

}  // namespace cuwarden::agent
