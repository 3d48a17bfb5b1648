// gpus/UUID/ contains history.json, which is replaced atomically under the lock file `lock`, and one marker in jobs/
// for each job. The job's supervisor holds a lock on its marker. Unlike a PID, a lock is valid across containers and
// reboots.
#include "gpu/health/history.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <format>
#include <stdexcept>
#include <tuple>

#include "base/file_lock.h"
#include "base/invoking_user.h"
#include "base/procfs.h"
#include "base/text.h"
#include "gpu/health/json.h"
#include "gpu/xid/kernel_log.h"

namespace cuwarden::gpu {
namespace {

constexpr int kHistoryVersion = 1;
constexpr size_t kMaxHistoryRecords = 32;  // applies separately to tests and faults
constexpr size_t kMaxTextSize = 500;       // bounds the size of a history
constexpr size_t kMaxHistoryFileSize = size_t{1} << 20;

fs::path get_gpu_directory(const ScopedUserIdentity& identity, std::string_view uuid) {
  const auto is_uuid_character = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  if (uuid.empty() || !std::ranges::all_of(uuid, is_uuid_character)) {
    throw std::invalid_argument(std::format("'{}' is not a GPU's UUID", escape_control_characters(uuid)));
  }
  return identity.get_state_directory() / "gpus" / uuid;
}

History read_records(const fs::path& directory) {
  const fs::path path = directory / "history.json";
  History history;
  if (is_present(path)) {
    const std::string text = read_file(path, kMaxHistoryFileSize);
    try {
      const Json json = Json::parse_text(text);
      if (const int version = get_member<int>(json, "version"); version > kHistoryVersion) {
        throw VersionError(std::format("{} has version {}, and this cuwarden reads up to {}; upgrade it", path.string(),
                                       version, kHistoryVersion));
      }
      read_json(json, history, kHistoryFields);
    } catch (const FormatError& error) {
      throw FormatError(std::format("{} is corrupted ({}); remove it, and test that GPU with: cuwarden check",
                                    path.string(), error.what()));
    }
  }
  if (!history.driver.boot.empty() && history.driver.boot != read_boot_id()) history.driver = {};
  return history;
}

std::vector<fs::path> list_abandoned_markers(const fs::path& directory) {
  std::vector<fs::path> markers = list_directory(directory / "jobs");
  std::erase_if(markers, [](const fs::path& path) {
    const Fd marker(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    // A finishing job unlinks its marker before it releases the lock.
    return !marker || !try_acquire_flock(marker, LockMode::shared) || !is_present(path);
  });
  return markers;
}

History read_history(const fs::path& directory) {
  History history = read_records(directory);
  for (const fs::path& marker : list_abandoned_markers(directory)) {
    struct stat info{};
    if (stat(marker.c_str(), &info) == 0) history.unfinished_jobs.push_back({read_system_file(marker), info.st_mtime});
  }
  std::ranges::sort(history.unfinished_jobs, {}, &UnfinishedJob::time);
  return history;
}

HistoryResult try_read_history(const fs::path& directory) try {
  return read_history(directory);
} catch (const std::runtime_error& error) {
  return std::unexpected(error.what());
}

template <class Change>
void update_locked_history(std::string_view uuid, Change change) {
  const ScopedUserIdentity identity;
  const fs::path directory = get_gpu_directory(identity, uuid);
  make_private_directories(directory);
  const Fd lock = open_file(directory / "lock", O_RDWR | O_CREAT);
  if (!acquire_flock(lock)) throw_errno("cannot lock " + directory.string());
  History history = read_records(directory);
  change(history, directory);
  if (history.driver != DriverState()) history.driver.boot = read_boot_id();
  const std::string text =
      Json().add_member("version", kHistoryVersion).merge_members(to_json(history, kHistoryFields)).to_string();
  // A faulty GPU may crash the machine, so a quarantine is synced to disk.
  replace_file(directory / "history.json", text, history.quarantine.has_value());
}

template <class Record>
void append_record(std::vector<Record>& records, Record record) {
  records.push_back(std::move(record));
  if (records.size() > kMaxHistoryRecords) records.erase(records.begin(), records.end() - kMaxHistoryRecords);
}

void update_quarantine(History& history, const TestRecord& test) {
  std::optional<Quarantine>& quarantine = history.quarantine;
  if (test.verdict == Verdict::pass) {
    history.last_pass = test;
    if (quarantine && (quarantine->test.level == test.level || quarantine->test.level == "quick")) quarantine.reset();
  } else if (!quarantine) {
    quarantine = {test};
  } else {
    quarantine->failed_after_reboot |= quarantine->test.boot != test.boot;
    if (quarantine->test.level == "quick") quarantine->test = test;  // the stricter test must now pass
  }
}

void clear_driver_faults(DriverState& driver) {
  driver.reset_uptime = get_uptime();
  // The kernel log's clock can run ahead of get_uptime().
  for (const DriverFault& fault : driver.faults) driver.reset_uptime = std::max(driver.reset_uptime, fault.uptime);
  driver.faults.clear();
}

}  // namespace

void DriverState::add_fault(DriverFault fault) {
  const auto existing = std::ranges::find(faults, fault.detail, &DriverFault::detail);
  if (existing == faults.end()) {
    faults.push_back(std::move(fault));
  } else if (existing->uptime < fault.uptime) {
    *existing = std::move(fault);
  }
}

History load_history(std::string_view uuid) {
  const ScopedUserIdentity identity;
  return read_history(get_gpu_directory(identity, uuid));
}

HistoryResult try_load_history(std::string_view uuid) try {
  return load_history(uuid);
} catch (const std::exception& error) {
  return std::unexpected(error.what());
}

std::map<std::string, HistoryResult> list_flagged_gpus() {
  const ScopedUserIdentity identity;
  std::map<std::string, HistoryResult> flagged;
  for (const fs::path& directory : list_directory(identity.get_state_directory() / "gpus")) {
    HistoryResult history = try_read_history(directory);
    if (!history || history->quarantine || !history->driver.faults.empty() || !history->unfinished_jobs.empty())
      flagged.emplace(directory.filename(), std::move(history));
  }
  return flagged;
}

void record_test(std::string_view uuid, TestRecord test) {
  if (test.time == 0) test.time = std::time(nullptr);
  if (test.boot.empty()) test.boot = read_boot_id();
  if (test.uptime == 0) test.uptime = get_uptime();
  test.detail = test.detail.substr(0, kMaxTextSize);
  update_locked_history(uuid, [&](History& history, const fs::path& directory) {
    append_record(history.tests, test);
    if (test.verdict == Verdict::untested) return;
    update_quarantine(history, test);
    for (const fs::path& marker : list_abandoned_markers(directory)) unlink(marker.c_str());
  });
}

void record_fault(std::string_view uuid, FaultRecord fault) {
  if (fault.time == 0) fault.time = std::time(nullptr);
  fault.program = fault.program.substr(0, kMaxTextSize);
  update_locked_history(uuid, [&](History& history, const fs::path&) { append_record(history.faults, fault); });
}

void update_history(std::string_view uuid, const std::function<void(History&)>& change) {
  update_locked_history(uuid, [&](History& history, const fs::path&) { change(history); });
}

void record_reset(std::string_view uuid) {
  update_history(uuid, [](History& history) { clear_driver_faults(history.driver); });
}

bool clear_quarantine(std::string_view uuid) {
  if (const History history = load_history(uuid); !history.quarantine && history.driver.faults.empty()) return false;
  update_history(uuid, [](History& history) {
    history.quarantine.reset();
    clear_driver_faults(history.driver);
  });
  return true;
}

ActiveJobMarker::ActiveJobMarker(std::string_view uuid, std::string_view program) {
  const ScopedUserIdentity identity;
  const fs::path directory = get_gpu_directory(identity, uuid);
  make_private_directories(directory / "jobs");
  // The marker is moved into jobs/ only after it is locked.
  std::string temporary_path = directory / std::format("{}-XXXXXX", getpid());
  lock_ = Fd(mkostemp(temporary_path.data(), O_CLOEXEC));
  if (!lock_ || !acquire_flock(lock_)) throw_errno("cannot write in " + directory.string());
  path_ = directory / "jobs" / fs::path(temporary_path).filename();
  fs::rename(temporary_path, path_);
  // On a full disk the marker stays empty. Throwing would abandon it, as if the job had been killed.
  std::ignore = write(lock_.get(), program.data(), std::min(program.size(), kMaxTextSize));
}

void ActiveJobMarker::mark_finished() {
  if (lock_) unlink(path_.c_str());
  lock_ = Fd();
}

}  // namespace cuwarden::gpu
