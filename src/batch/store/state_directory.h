// A batch's state directory:
//   store.db    see store.h
//   lock        held by the active runner
//   input.txt   the job file, if it came from a stream
//   logs/       JOB.log, and JOB.ATTEMPT.log for later attempts
//   journals/   see journal.h
//   requests/   empty files that request cancelling or stopping a job; unlike signals, they work across machines
//   slurm/      the submitted job arrays
#pragma once

#include <string>
#include <vector>

#include "base/file_lock.h"
#include "base/files.h"
#include "batch/core/job.h"

namespace cuwarden::batch {

inline constexpr std::string_view kStateExtension = ".cuwarden";

class StateDirectory {
 public:
  explicit StateDirectory(const fs::path& root) : root_(fs::weakly_canonical(fs::absolute(root))) {}

  // Returns the only one in the working directory, or else the one that this user started last.
  static StateDirectory find_default_directory();
  static StateDirectory get_latest_directory();  // it may not exist
  void update_latest_link() const;

  const fs::path& get_root() const { return root_; }
  fs::path get_store_path() const { return root_ / "store.db"; }
  fs::path get_input_path() const { return root_ / "input.txt"; }
  fs::path get_log_directory() const { return root_ / "logs"; }
  fs::path get_log_path(const Attempt& attempt) const;
  fs::path get_journal_directory() const { return root_ / "journals"; }
  fs::path get_request_directory() const { return root_ / "requests"; }
  fs::path get_submission_directory() const { return root_ / "slurm"; }
  fs::path get_cancel_request_path(JobId id) const;
  fs::path get_stop_request_path(const Attempt& attempt) const;
  std::vector<JobId> list_cancel_requests() const;

  // Throws if there is another runner.
  Fd acquire_lock() const;
  bool has_runner() const;

  // Returns get_store_path(). Throws if that is missing, or if opening it from this machine could corrupt it.
  fs::path get_readable_store() const;

  // Returns a command that can be pasted in any directory. `arguments` is shell text, such as "status --jobs".
  std::string format_command(std::string_view arguments) const;

 private:
  std::string describe_runner() const;  // "process 412 on node7"

  fs::path root_;
};

// Like try_acquire_ofd_lock(), but throws std::system_error if the file system has no locks.
bool try_lock_file(const Fd& file);

std::string generate_unique_name();

}  // namespace cuwarden::batch
