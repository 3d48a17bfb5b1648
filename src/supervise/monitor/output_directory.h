// The directory of --out, which may also hold the user's files. If its path is empty, each function does nothing.
#pragma once

#include "base/files.h"
#include "finding/finding.h"
#include "supervise/process/clock.h"

namespace cuwarden::supervise {

// Reserves a directory for one run's report, for the lifetime of this object: `output_directory` itself, or a new
// subdirectory if it belongs to a concurrent run or to another rank of the same launch, on any host.
class OutputDirectory {
 public:
  // Creates the directory, and removes an earlier run's stale report.json. Waits up to `lock_timeout` for a concurrent
  // run to finish. `is_shared` forces a subdirectory. A failure is printed, not thrown.
  explicit OutputDirectory(const fs::path& output_directory, Duration lock_timeout = 0s, bool is_shared = false);
  OutputDirectory(const OutputDirectory&) = delete;
  ~OutputDirectory();

  // Absolute, or empty if `output_directory` was.
  const fs::path& get_path() const { return path_; }

  // Prints the path if it is a subdirectory, where the user would not look by default.
  void report_path() const;

 private:
  bool try_reserve(Duration lock_timeout);

  fs::path path_;
  Fd lock_;
  bool is_subdirectory_ = false;
};

// Returns the subdirectories that OutputDirectory created and that hold an incident, oldest first.
std::vector<fs::path> find_concurrent_incidents(const fs::path& output_directory);

// Renames a report.json or incident.json that cuwarden did not write, and prints the new name.
void back_up_external_file(const fs::path& file);

// Never throws, and prints an error only once per directory.
void write_report_json(const fs::path& output_directory, const finding::Report& report);

}  // namespace cuwarden::supervise
