#include "supervise/monitor/output_directory.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <format>
#include <functional>
#include <map>
#include <ranges>

#include "base/file_lock.h"
#include "base/files.h"
#include "base/hash.h"
#include "incident/store/store.h"
#include "report/report.h"
#include "supervise/process/log.h"
#include "trace/mpi_environment.h"

namespace cuwarden::supervise {
namespace {

constexpr const char* kReportFile = "report.json";
constexpr const char* kLockFile = ".cuwarden-lock";
constexpr std::string_view kLaunchFilePrefix = ".cuwarden-launch-";

bool is_cuwarden_file(const fs::path& file) {
  std::string head(4096, '\0');
  head.resize(std::max<ssize_t>(read(open_file(file, O_RDONLY | O_NONBLOCK).get(), head.data(), head.size()), 0));
  const auto contains_text = [&](const char* text) { return head.find(text) != std::string::npos; };
  return contains_text(R"("cuwarden_incident":)") ||
         (contains_text(R"("schema": )") && contains_text(R"("findings": [)"));
}

void try_write_in_directory(const fs::path& output_directory, const std::function<void(const fs::path& report)>& step) {
  static fs::path unwritable_directory;
  if (output_directory.empty()) return;
  try {
    make_private_directories(output_directory);
    step(output_directory / kReportFile);
  } catch (const std::exception& error) {
    if (std::exchange(unwritable_directory, output_directory) != output_directory)
      log_message(std::format("no {}: {}", kReportFile, error.what()));
  }
}

// Returns true for the first rank of a launch to call it. A lock is not enough: one rank can finish before another
// starts, and some cluster file systems are mounted with locks that are local to each host.
bool reserve_for_rank(const fs::path& directory, const trace::LaunchRank& task) {
  const fs::path path = directory / std::format("{}{:016x}", kLaunchFilePrefix, compute_fnv1a(task.launch_id));
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!file) return access(path.c_str(), R_OK) == 0 && read_file(path) == task.rank;
  write_all(file.get(), task.rank, path);
  for (const fs::path& entry : list_directory(directory)) {
    struct stat status{};
    constexpr time_t kLaunchFileLifetimeSeconds = 3600;
    const bool is_launch_file = entry.filename().native().starts_with(kLaunchFilePrefix);
    if (is_launch_file && stat(entry.c_str(), &status) == 0 &&
        time(nullptr) - status.st_mtime > kLaunchFileLifetimeSeconds)
      unlink(entry.c_str());
  }
  return true;
}

// Returns an invalid descriptor if another run holds the lock.
Fd try_lock_file(const fs::path& path) {
  Fd file(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  const bool is_new = static_cast<bool>(file);
  if (!is_new) file = Fd(open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  const auto is_locked = try_acquire_ofd_lock(file);
  // On a file system without locks, the file's existence is the lock.
  if (!is_locked) return is_new ? std::move(file) : Fd();
  if (!*is_locked) return Fd();
  // The previous owner may have removed the file after the open() above.
  struct stat locked{}, current{};
  const bool is_current =
      fstat(file.get(), &locked) == 0 && stat(path.c_str(), &current) == 0 && locked.st_ino == current.st_ino;
  return is_current ? std::move(file) : Fd();
}

fs::path create_run_subdirectory(const fs::path& directory) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const std::optional<trace::LaunchRank> task = trace::get_launch_rank();
  std::string path = directory / std::format("{}-{}-XXXXXX", task ? "rank" + task->rank : "run", host.data());
  if (mkdtemp(path.data()) == nullptr) throw_errno("cannot create a directory in " + directory.string());
  return path;
}

}  // namespace

OutputDirectory::OutputDirectory(const fs::path& output_directory, Duration lock_timeout, bool is_shared)
    : path_(output_directory.empty() ? output_directory : fs::absolute(output_directory)) {
  try_write_in_directory(fs::path(path_), [&](const fs::path& report) {
    // Report the error now, not at the end of a long job.
    if (access((path_ / ".").c_str(), W_OK) != 0) throw_errno("cannot write in " + path_.string());
    if (!is_shared && try_reserve(lock_timeout)) {
      back_up_external_file(report);
      unlink(report.c_str());
    } else {
      path_ = create_run_subdirectory(path_);
      is_subdirectory_ = true;
    }
  });
}

OutputDirectory::~OutputDirectory() {
  if (lock_) unlink((path_ / kLockFile).c_str());
}

bool OutputDirectory::try_reserve(Duration lock_timeout) {
  if (const std::optional<trace::LaunchRank> task = trace::get_launch_rank(); task && !reserve_for_rank(path_, *task))
    return false;
  return wait_until([&] { return static_cast<bool>(lock_ = try_lock_file(path_ / kLockFile)); }, lock_timeout);
}

void OutputDirectory::report_path() const {
  if (is_subdirectory_)
    log_message(std::format("another run uses --out, so this run's report is {}", (path_ / kReportFile).string()));
}

std::vector<fs::path> find_concurrent_incidents(const fs::path& output_directory) {
  std::multimap<fs::file_time_type, fs::path> by_time;
  for (const fs::path& entry : list_directory(output_directory)) {
    const std::string name = entry.filename();
    if (!name.starts_with("run-") && !name.starts_with("rank")) continue;
    std::error_code error;
    const fs::file_time_type write_time = fs::last_write_time(entry / incident::kIncidentFile, error);
    if (!error) by_time.emplace(write_time, entry);
  }
  const auto directories = std::views::values(by_time);
  return {directories.begin(), directories.end()};
}

void back_up_external_file(const fs::path& file) {
  if (!fs::is_regular_file(file) || is_cuwarden_file(file)) return;
  fs::path backup_path;
  for (int backup_number = 1; backup_path.empty() || fs::exists(backup_path); ++backup_number)
    backup_path = std::format("{}.~{}~", file.string(), backup_number);
  fs::rename(file, backup_path);
  log_message(
      std::format("{} was not written by cuwarden, and is now {}", file.string(), backup_path.filename().string()));
}

void write_report_json(const fs::path& output_directory, const finding::Report& report) {
  try_write_in_directory(output_directory, [&](const fs::path& file) {
    back_up_external_file(file);
    replace_file(file, report::render_json(report));
  });
}

}  // namespace cuwarden::supervise
