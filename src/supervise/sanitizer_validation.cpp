// Passes are cached in the state directory, under sanitizer-validation/DRIVER-AGENT, which identifies those two files:
//
//   sm_90     exists if that architecture passed
//   HASH      holds the boot ID, if all the GPUs that one host and environment make visible have passed
#include "supervise/sanitizer_validation.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <format>
#include <thread>

#include "base/file_lock.h"
#include "base/hash.h"
#include "base/invoking_user.h"
#include "base/paths.h"
#include "base/procfs.h"
#include "base/subprocess.h"
#include "code/sass/instruction.h"
#include "core/environment.h"
#include "gpu/xid/kernel_log.h"
#include "selftest/sanitizer_cases.h"
#include "selftest/sanitizer_worker.h"
#include "supervise/process/clock.h"
#include "supervise/process/log.h"
#include "supervise/session/driver_locator.h"
#include "supervise/session/session.h"
#include "trace/reader.h"

namespace cuwarden::supervise {
namespace {

constexpr int kTestedArchitecture = 90;
constexpr auto kValidationTimeout = 60s;  // initializing eight GPUs without persistence mode takes many seconds

struct ValidationDevice {
  int ordinal = 0;
  std::string label;
};

struct ValidationError {
  bool has_run = false;  // if not, it is no evidence against the sanitizer
  std::string reason;
};

// Unlike the modification time, the change time cannot be preserved by an installer.
std::string get_file_identity(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return std::format("{}.{}{:09}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// A scheduler may give each job other GPUs under the same indices, by denying access to the rest.
std::string compute_visibility_key() {
  constexpr int kMaxDeviceFileCount = 32;
  utsname system{};
  uname(&system);
  const char* visible_devices = std::getenv("CUDA_VISIBLE_DEVICES");
  std::string key = std::format("{} {} {} ", system.nodename, visible_devices != nullptr ? visible_devices : "(unset)",
                                get_environment_variable("CUDA_DEVICE_ORDER"));
  for (int minor = 0; minor < kMaxDeviceFileCount; ++minor)
    key += access(std::format("/dev/nvidia{}", minor).c_str(), R_OK | W_OK) == 0 ? '1' : '0';
  return std::format("{:016x}", compute_fnv1a(key));
}

class ValidationCache {
 public:
  explicit ValidationCache(const std::string& key)
      : directory_(ScopedUserIdentity().get_state_directory() / "sanitizer-validation" / key) {}

  bool has_entry(const std::string& name, std::string_view content) const {
    return read_system_file(directory_ / name) == content;
  }

  void write_entry(const std::string& name, std::string_view content) const try {
    const ScopedUserIdentity identity;
    make_private_directories(directory_);
    replace_file(directory_ / name, content);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next run validates again
  }

  // The ranks of a job, or the jobs of a batch, start together, and one validation suffices. The wait is bounded,
  // because the holder may be stopped.
  Fd acquire_lock() const try {
    const ScopedUserIdentity identity;
    make_private_directories(directory_);
    Fd lock = open_file(directory_, O_RDONLY | O_DIRECTORY);
    const auto deadline = Clock::now() + kValidationTimeout;
    while (!try_acquire_flock(lock) && errno == EWOULDBLOCK && Clock::now() < deadline)
      std::this_thread::sleep_for(20ms);
    return lock;
  } catch (const std::system_error&) {
    return Fd();
  }

 private:
  fs::path directory_;
};

// A worker that exits with a failure has printed the reason.
std::string describe_worker_failure(const SubprocessResult& result, const std::string& last_line) {
  const bool has_reason = result.termination == SubprocessResult::Termination::exited && result.code == 1;
  return has_reason && !last_line.empty() ? last_line : "the test process " + result.describe_termination();
}

std::map<int, std::vector<ValidationDevice>> list_devices_by_architecture() {
  std::vector<std::string> lines;
  const SubprocessResult result = run_subprocess({.argv = make_helper_command(selftest::kSanitizerWorkerCommand),
                                                  .timeout = kValidationTimeout,
                                                  .on_line = [&](std::string_view line) { lines.emplace_back(line); }});
  if (!result.has_succeeded()) {
    throw std::runtime_error("--sanitize must be validated before its first use, but the GPUs cannot be listed: " +
                             describe_worker_failure(result, lines.empty() ? "" : lines.back()));
  }
  std::map<int, std::vector<ValidationDevice>> devices;
  for (int ordinal = 0; const std::string& line : lines) {
    char* label = nullptr;
    const auto sm = static_cast<int>(std::strtol(line.c_str(), &label, 10));
    if (sm != 0 && *label == ' ') devices[sm].push_back({ordinal++, label + 1});
  }
  return devices;
}

std::expected<void, ValidationError> validate_device(int ordinal) {
  std::optional<Session> session;
  try {
    session.emplace(getpid(), Options{.settings = {.dumps = false, .sanitize = {.memory = true, .uninit = true}}});
  } catch (const std::runtime_error& error) {
    return std::unexpected(ValidationError{false, error.what()});
  }
  const EnvironmentVariables variables = session->get_variables();
  std::string kernel, last_line;
  const SubprocessResult result =
      run_subprocess({.argv = make_helper_command(selftest::kSanitizerWorkerCommand, {std::to_string(ordinal)}),
                      .timeout = kValidationTimeout,
                      .environment = {variables.begin(), variables.end()},
                      .on_line = [&](std::string_view line) {
                        (line.starts_with(selftest::kSanitizerKernelPrefix) ? kernel : last_line) = line;
                      }});
  if (!result.has_succeeded()) {
    const std::string reason = describe_worker_failure(result, last_line);
    return std::unexpected(
        ValidationError{!kernel.empty(), kernel.empty() ? reason : std::format("in {}, {}", kernel, reason)});
  }
  for (const fs::path& path : list_directory(session->get_directory())) {
    if (path.extension() != trace::kTraceSuffix) continue;
    return selftest::check_sanitizer_trace(trace::read_snapshot(path)).transform_error([](std::string reason) {
      return ValidationError{true, std::move(reason)};
    });
  }
  return std::unexpected(ValidationError{false, "the agent wrote no trace"});
}

// Uses the first of `devices` on which the kernels can run. Returns false if there is none, and the job may still
// start.
bool validate_architecture(int sm, const std::vector<ValidationDevice>& devices) {
  std::string message;
  for (const ValidationDevice& device : devices) {
    const auto result = validate_device(device.ordinal);
    if (result) return true;
    if (result.error().has_run) {
      throw std::runtime_error(
          std::format("--sanitize failed its validation on the sm_{} GPU {}: {}. It cannot be used with this GPU and "
                      "driver. Use --guard instead, and please report this message as a bug in cuwarden",
                      sm, device.label, result.error().reason));
    }
    message = std::format("--sanitize could not be validated on the sm_{} GPU {}: {}", sm, device.label,
                          result.error().reason);
  }
  if (sm != kTestedArchitecture)
    throw std::runtime_error(message + ". It must pass once before its first use, so retry when the GPU is available");
  log_message(message + ". Continuing, because cuwarden is tested on that architecture");
  return false;
}

}  // namespace

void validate_sanitizer(const Options& options) {
  if (!options.settings.sanitize.is_any_enabled()) return;
  // If either is missing, creating the job's session reports that.
  const std::string driver = get_file_identity(find_driver(get_environment_variable("LD_LIBRARY_PATH")).value_or(""));
  const std::string agent = get_file_identity(get_library_directory() / kAgentFile);
  if (driver.empty() || agent.empty()) return;

  const ValidationCache cache(driver + '-' + agent);
  const std::string visibility_key = compute_visibility_key(), boot = "boot " + gpu::read_boot_id();
  if (cache.has_entry(visibility_key, boot)) return;

  const auto devices = list_devices_by_architecture();
  const Fd lock = cache.acquire_lock();
  bool have_all_passed = !devices.empty();
  for (const auto& [sm, candidates] : devices) {
    const std::string name = std::format("sm_{}", sm);
    // The agent changes no code that it cannot decode, and reports those launches as unchecked.
    if (!code::can_decode(sm) || cache.has_entry(name, "pass")) continue;
    if (validate_architecture(sm, candidates)) {
      cache.write_entry(name, "pass");
    } else {
      have_all_passed = false;
    }
  }
  if (have_all_passed) cache.write_entry(visibility_key, boot);
}

}  // namespace cuwarden::supervise
