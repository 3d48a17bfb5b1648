// The run history, in the state directory. Any number of supervisors may write to it concurrently.
//
//   runs.jsonl, runs.old.jsonl   one line per run; the first is rotated to the second when it is full
//   succeeded/SLOT               a command's last successful run, which rotation does not evict
#pragma once

#include <map>

#include "finding/finding.h"
#include "supervise/process/outcome.h"

namespace cuwarden::supervise {

inline constexpr int kHistorySchemaVersion = 1;

// The versions that a run used: "driver" maps to "580.95.05", and likewise "GPU", "program NAME" and each CUDA library.
using EnvironmentVersions = std::map<std::string, std::string>;

struct RunRecord {
  std::vector<std::string> command;  // truncated if it is very long
  std::string working_directory;
  std::string key;         // a hash of the complete command and its working directory
  int64_t start_time = 0;  // Unix seconds
  double elapsed_seconds = 0;
  Outcome outcome;
  EnvironmentVersions versions;

  // For the report of an unfinished run.
  std::string last_kernel;
  std::string boot_id;
  std::vector<std::string> gpu_addresses;  // the kernel log identifies GPUs by PCI address

  std::string legacy_key;  // `key` by std::hash, as earlier releases stored it; only for lookup, and never stored

  bool operator==(const RunRecord&) const = default;
};

// Returns a record of `command` with the current directory and time.
RunRecord create_run_record(const std::vector<std::string>& command);

// Copies the kind, summary and fingerprint of the report's first finding, and its incident directory, if it has one.
void add_first_finding(Outcome& outcome, const finding::Report& report);

// Only to_json_line() adds the schema version.
Json write_run(const RunRecord& run);
std::string to_json_line(const RunRecord& run);

// Skips corrupted lines, such as one truncated by a full disk. Throws VersionError for a newer format.
std::vector<RunRecord> parse_runs(std::string_view lines);

void append_run_to_history(const RunRecord& run);

// Oldest first.
std::vector<RunRecord> load_runs();

// Returns "driver 570.86 to 580.95" and the like, for each version that has changed since the command last succeeded.
std::vector<std::string> list_changes_since_success(const RunRecord& run);

}  // namespace cuwarden::supervise
