// The cache is one file in the state directory: "BOOT_ID HOST_NAME EXPIRY". EXPIRY is a get_uptime() value.
#include "gpu/health/health_cache.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <format>

#include "base/invoking_user.h"
#include "base/system.h"
#include "gpu/system_files.h"

namespace cuwarden::gpu {
namespace {

using namespace std::chrono_literals;

constexpr const char* kCacheFile = "health-cache";
constexpr auto kQueryTimeout = 1s;

// Hosts, and containers with different GPUs, may share a state directory.
std::string get_cache_key() {
  utsname system{};
  uname(&system);
  return std::format("{} {} ", read_boot_id(), system.nodename);
}

bool is_cache_valid() {
  const ScopedUserIdentity state;
  const std::string text = read_system_file(state.get_state_directory() / kCacheFile);
  const std::string key = get_cache_key();
  return text.starts_with(key) && get_uptime() < std::strtod(text.c_str() + key.size(), nullptr);
}

void write_cache(std::chrono::nanoseconds lifetime) try {
  const ScopedUserIdentity state;
  make_private_directories(state.get_state_directory());
  replace_file(state.get_state_directory() / kCacheFile,
               std::format("{}{:.3f}\n", get_cache_key(), get_uptime() + lifetime / 1.0s));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): without a cache, the next caller queries again
}

// Without persistence mode the driver shuts an unused GPU down, which frees its interrupt vectors and discards its
// recovery action. NVML would initialize it again, which can take seconds.
bool has_uninitialized_gpu() {
  return std::ranges::any_of(list_directory(get_system_path("/proc/driver/nvidia/gpus")), [](const fs::path& entry) {
    const fs::path device = get_pci_directory(normalize_pci_address(entry.filename().native()));
    return read_system_file(device / "msi_bus") == "1" && !is_present(device / "msi_irqs");
  });
}

}  // namespace

std::chrono::nanoseconds get_verdict_lifetime(std::chrono::nanoseconds query_duration) {
  return std::clamp<std::chrono::nanoseconds>(200 * query_duration, 2s, 60s);
}

HealthReport update_health_if_stale() {
  if (is_cache_valid()) return {};
  const auto start_time = std::chrono::steady_clock::now();
  const KernelLog log = read_current_boot_log(kQueryTimeout).value_or(KernelLog());
  HealthReport report;
  if (log.action >= Action::reset_gpu || !has_uninitialized_gpu()) report = update_health(log, kQueryTimeout);
  if (std::ranges::all_of(report.assessments, &HealthAssessment::allows_work))
    write_cache(get_verdict_lifetime(std::chrono::steady_clock::now() - start_time));
  return report;
}

void invalidate_health_cache() {
  const ScopedUserIdentity state;
  unlink((state.get_state_directory() / kCacheFile).c_str());
}

}  // namespace cuwarden::gpu
