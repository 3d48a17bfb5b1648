#include "supervise/session/session.h"

#include <fcntl.h>
#include <gnu/libc-version.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <format>

#include "base/file_lock.h"
#include "base/paths.h"
#include "core/environment.h"
#include "supervise/process/log.h"
#include "supervise/process/process_list.h"
#include "supervise/session/driver_locator.h"

namespace cuwarden::supervise {
namespace {

constexpr std::string_view kSessionNamePrefix = "cuwarden-session-";
constexpr uint64_t kRequiredDumpBytes = uint64_t{1} << 30;  // a dump holds the registers of every running thread

// Older loaders, once audited, bind every symbol lazily through a slow path and can run out of static TLS.
bool is_ld_audit_safe() { return strverscmp(gnu_get_libc_version(), "2.35") >= 0; }

}  // namespace

std::optional<fs::path> select_session_parent(const std::vector<fs::path>& candidates, uint64_t required_bytes) {
  std::optional<fs::path> best_candidate;
  uint64_t max_free_bytes = 0;
  for (const fs::path& parent_directory : candidates) {
    struct statvfs file_system{};
    const bool is_valid_in_library_path =
        parent_directory.is_absolute() && parent_directory.native().find_first_of(":;$") == std::string::npos;
    if (!is_valid_in_library_path || access(parent_directory.c_str(), W_OK | X_OK) != 0 ||
        statvfs(parent_directory.c_str(), &file_system) != 0)
      continue;
    const uint64_t free_bytes = uint64_t{file_system.f_bavail} * file_system.f_frsize;
    if (free_bytes >= required_bytes) return parent_directory;
    if (free_bytes <= max_free_bytes) continue;
    max_free_bytes = free_bytes;
    best_candidate = parent_directory;
  }
  return best_candidate;
}

Session::Session(pid_t owner_pid, const Options& options) : library_directory_(get_library_directory()) {
  driver_path_ = find_driver(get_environment_variable("LD_LIBRARY_PATH")).value_or("");
  if (driver_path_.empty()) throw std::runtime_error("no NVIDIA driver (libcuda.so.1) was found");
  const fs::path agent = library_directory_ / kAgentFile;
  if (access(agent.c_str(), R_OK) != 0) throw_errno("cannot read " + agent.string());

  const auto parent_directory = select_session_parent(
      {"/dev/shm", get_environment_variable("XDG_RUNTIME_DIR"), get_environment_variable("TMPDIR"), "/tmp"},
      kRequiredDumpBytes);
  if (!parent_directory)
    throw std::runtime_error("/dev/shm, $XDG_RUNTIME_DIR, $TMPDIR and /tmp are all full or read-only");
  std::string directory = *parent_directory / std::format("{}{}-XXXXXX", kSessionNamePrefix, owner_pid);
  if (mkdtemp(directory.data()) == nullptr) throw_errno("cannot create a directory in " + parent_directory->string());
  directory_ = directory;
  trace::Settings settings = options.settings;
  needs_separate_arrays_ = settings.guard != trace::Guard::off || settings.sanitize.is_any_enabled();
  settings.mark_every_launch |= options.hang_timeout.has_value();
  try {
    create_session_files(settings);
  } catch (...) {
    remove_directory();
    throw;
  }
}

void Session::create_session_files(const trace::Settings& settings) {
  lock_ = open_file(directory_, O_RDONLY | O_DIRECTORY);
  acquire_flock(lock_);
  fs::create_directory(directory_ / "lib");
  fs::create_symlink(library_directory_ / kAgentFile, directory_ / trace::kAgentLink);
  fs::create_symlink(library_directory_ / kAgentFile, (directory_ / trace::kAgentLink).replace_extension());
  fs::create_symlink(driver_path_, directory_ / trace::kDriverLink);

  const fs::path fifo_path = directory_ / trace::kNotificationFifo;
  if (mkfifo(fifo_path.c_str(), 0600) != 0) throw_errno("cannot create " + fifo_path.string());
  // Opened for writing too, so that poll() never reports POLLHUP.
  notification_fifo_ = open_file(fifo_path, O_RDWR | O_NONBLOCK);

  const fs::path file = directory_ / trace::kSettingsFile;
  write_all(open_file(file, O_WRONLY | O_CREAT).get(), {reinterpret_cast<const char*>(&settings), sizeof settings},
            file);
}

EnvironmentVariables Session::get_variables() const {
  std::string library_path = directory_ / "lib";
  if (const std::string inherited = get_environment_variable("LD_LIBRARY_PATH"); !inherited.empty())
    library_path += ":" + inherited;
  EnvironmentVariables variables{{trace::kSessionVariable, directory_}, {"LD_LIBRARY_PATH", library_path}};
  // JAX's own pool would place all its arrays in one allocation.
  if (needs_separate_arrays_ && get_environment_variable("XLA_PYTHON_CLIENT_ALLOCATOR").empty()) {
    variables.insert({{"XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"}, {"XLA_PYTHON_CLIENT_PREALLOCATE", "false"}});
  }

  std::string auditors = library_directory_ / kAuditFile;
  if (!is_ld_audit_safe() || auditors.find(':') != std::string::npos || access(auditors.c_str(), R_OK) != 0) {
    return variables;
  }
  for (const std::string& other : split_path_list(get_environment_variable("LD_AUDIT"))) {
    if (fs::path(other).filename() != kAuditFile) auditors += ":" + other;
  }
  variables["LD_AUDIT"] = auditors;
  // An audited loader sizes static TLS before it loads the program's libraries, of which allocators need kilobytes.
  if (const std::string inherited = get_environment_variable("GLIBC_TUNABLES");
      inherited.find("optional_static_tls") == std::string::npos) {
    variables["GLIBC_TUNABLES"] = std::format("glibc.rtld.optional_static_tls={}{}{}", trace::kStaticTlsUnderAudit,
                                              inherited.empty() ? "" : ":", inherited);
  }
  return variables;
}

bool Session::rename_directory_for_reuse() {
  const std::vector<fs::path> expected_entries{directory_ / trace::kNotificationFifo, directory_ / "lib",
                                               directory_ / trace::kSettingsFile};
  const fs::path agent = directory_ / trace::kAgentLink;
  const std::vector<fs::path> expected_links{fs::path(agent).replace_extension(), agent,
                                             directory_ / trace::kDriverLink};
  const fs::path new_path = fs::path(directory_).replace_extension(std::to_string(++reuse_count_));
  if (list_directory(directory_) != expected_entries || list_directory(directory_ / "lib") != expected_links ||
      renameat2(AT_FDCWD, directory_.c_str(), AT_FDCWD, new_path.c_str(), RENAME_NOREPLACE) != 0) {
    return false;
  }
  directory_ = new_path;
  return true;
}

void Session::remove_directory() const {
  // A process that outlives the job can add a file concurrently.
  std::error_code error;
  for (int attempt = 0; attempt < 3; ++attempt) {
    fs::remove_all(directory_, error);
    if (!error) return;
  }
}

std::unique_ptr<Session> try_create_session(const Options& options) {
  std::unique_ptr<Session> session;
  run_best_effort("the program runs unmonitored", [&] { session = std::make_unique<Session>(getpid(), options); });
  return session;
}

std::optional<pid_t> parse_session_owner(const fs::path& directory) {
  const std::string name = directory.filename();
  if (!name.starts_with(kSessionNamePrefix)) return {};
  return std::strtol(name.c_str() + kSessionNamePrefix.size(), nullptr, 10);
}

void remove_stale_sessions(const fs::path& parent_directory) {
  constexpr int kSetupTimeoutSeconds = 60;
  for (const fs::path& directory : list_directory(parent_directory)) {
    if (!parse_session_owner(directory)) continue;
    const Fd lock(open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    struct stat file_status{};
    if (fstat(lock.get(), &file_status) != 0 || file_status.st_uid != geteuid()) continue;
    // A session is created before it can be locked, and its settings file is written afterwards.
    const bool was_locked = faccessat(lock.get(), trace::kSettingsFile, F_OK, 0) == 0 ||
                            time(nullptr) - file_status.st_mtime > kSetupTimeoutSeconds;
    std::error_code ignored;
    if (was_locked && try_acquire_flock(lock)) fs::remove_all(directory, ignored);
  }
}

}  // namespace cuwarden::supervise
