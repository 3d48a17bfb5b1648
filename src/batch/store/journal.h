// The attempts of a worker or a Slurm task, one JSON record per line, kept until the store has committed them.
//
// An append is one write that does not wait for the disk, and survives the process. So `kill -9` loses nothing,
// although the store commits in groups. After a power failure a record may be on disk while the job's files are not, so
// a result from another boot counts only if it was sealed.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batch/store/file_system.h"
#include "batch/store/state_directory.h"

namespace cuwarden::batch {

inline constexpr std::string_view kSlurmJournalExtension = ".slurm";

// A journal preallocates space for about this many jobs, so that a full disk cannot lose their results.
inline constexpr int kJobsPerJournal = 500;

class Journal {
 public:
  // Opens or creates the file, and records the boot ID for the records that follow.
  explicit Journal(fs::path path);

  void append_attempt(const Attempt& attempt);
  // Flushes the jobs' files and then the journal. After a write-back error, the successes in it read as failures.
  void seal_records(const ResultSyncer& syncer);

 private:
  fs::path path_;
  Fd file_;
};

// Skips torn and untrusted records. A missing file is treated as empty.
std::vector<Attempt> read_journal(const fs::path& path);

std::string serialize_attempt(const Attempt& attempt);
std::optional<Attempt> parse_attempt(std::string_view line);

// A job assigned to a worker or a task. The command is serialized outside the JSON, as it need not be UTF-8. It
// contains no carriage return, so that character encodes its newlines.
struct JobAssignment {
  Attempt attempt;
  std::string command;
};

std::string serialize_assignment(const JobAssignment& assignment);
std::vector<JobAssignment> parse_assignments(std::string_view text);

}  // namespace cuwarden::batch
