#include "supervise/history/active_run_record.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file_lock.h"
#include "base/paths.h"
#include "diagnose/diagnose.h"
#include "gpu/xid/kernel_log.h"
#include "incident/store/store.h"
#include "supervise/process/log.h"

namespace cuwarden::supervise {
namespace {

constexpr off_t kMaxActiveRecordBytes = 64 << 10;

fs::path get_active_run_directory() { return get_state_directory() / "running"; }

void archive_as_incident(RunRecord run) {
  incident::Incident incident{.job = {.trigger = incident::Trigger::unfinished,
                                      .command = run.command,
                                      .start_time = run.start_time,
                                      .elapsed = std::chrono::seconds(static_cast<int32_t>(run.elapsed_seconds)),
                                      .last_kernel = run.last_kernel}};
  if (const auto log = run.boot_id != gpu::read_boot_id() ? gpu::read_previous_boot_log(run.boot_id) : std::nullopt) {
    const gpu::JobIdentity traits{.gpus = run.gpu_addresses};
    for (const gpu::XidEvent& event : log->events)
      incident.machine.xids.push_back({event, gpu::attribute_xid(event, traits)});
  }
  incident::save_incident(incident, incident::create_incident_directory());
  run.outcome.exit_reason = ExitReason::unfinished;
  add_first_finding(run.outcome, diagnose::diagnose_incident(incident));
  append_run_to_history(run);
}

}  // namespace

ActiveRunRecord::ActiveRunRecord() {
  make_private_directories(get_active_run_directory());
  std::string path = get_active_run_directory() / "XXXXXX";
  file_ = Fd(mkostemp(path.data(), O_APPEND | O_CLOEXEC));
  if (!file_) throw_errno("cannot write in " + get_active_run_directory().string());
  path_ = path;
  acquire_flock(file_);
}

ActiveRunRecord::~ActiveRunRecord() { unlink(path_.c_str()); }

void ActiveRunRecord::append_run(RunRecord run) {
  run.boot_id = gpu::read_boot_id();
  // Append, so that a freeze during the write leaves the previous line intact.
  if (lseek(file_.get(), 0, SEEK_END) > kMaxActiveRecordBytes && ftruncate(file_.get(), 0) != 0) throw_errno(path_);
  write_all(file_.get(), "\n" + to_json_line(run), path_);
  pending_flush_ = std::async(std::launch::async, [this, previous_flush = std::move(pending_flush_)]() mutable {
    previous_flush = {};
    fdatasync(file_.get());
    fsync(Fd(open(path_.parent_path().c_str(), O_RDONLY | O_CLOEXEC)).get());
  });
}

void archive_unfinished_runs() {
  run_best_effort("cannot archive an unfinished run", [] {
    std::multimap<int64_t, std::pair<RunRecord, fs::path>> by_start_time;
    std::vector<Fd> locks;
    for (const fs::path& path : list_directory(get_active_run_directory())) {
      Fd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
      struct stat file_status{};
      if (!try_acquire_flock(file) || fstat(file.get(), &file_status) != 0) continue;
      // It has just been removed, or is about to be locked.
      if (file_status.st_nlink == 0 || file_status.st_size == 0) continue;
      const std::vector<RunRecord> lines = parse_runs(read_file(path, 16 * kMaxActiveRecordBytes));
      if (lines.empty())
        fs::remove(path);
      else
        by_start_time.emplace(lines.back().start_time, std::pair(lines.back(), path));
      locks.push_back(std::move(file));
    }
    for (const auto& [start_time, record] : by_start_time) {
      archive_as_incident(record.first);
      fs::remove(record.second);
    }
  });
}

}  // namespace cuwarden::supervise
