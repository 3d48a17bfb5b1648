// The batch's SQLite database. Only the holder of the state directory's lock writes it.
#pragma once

#include <string>
#include <vector>

#include "batch/core/job_table.h"
#include "batch/job_file/parser.h"
#include "batch/store/sqlite.h"

namespace cuwarden::batch {

class Store {
 public:
  enum class Access {
    read,
    write,         // readers never block, but must be on this machine
    write_shared,  // for a network file system
  };

  // Write access creates a new store, or checks the integrity of an existing one.
  Store(const fs::path& path, Access access);

  // Version 1 identified a job by its own line alone. This gives each job of such a store the setup lines and the
  // request that its line has in `lines`, so that it keeps its result. Call it before read_jobs().
  void upgrade_jobs(const std::vector<JobLine>& lines);

  int64_t get_version() { return database_.query_integer("PRAGMA user_version"); }

  // Commands stay on disk until they are needed.
  std::vector<Job> read_jobs();
  std::string read_command(JobId id);
  RunnerConfig read_config();

  // Returns the ambiguous lines that were added before the batch's first other job, and are still in its file.
  EstablishedJobs read_established_jobs();

  // Makes `lines` the batch's jobs, in the store and in `job_table`. The nth copy of a line remains the same job
  // wherever it has moved. Returns the number of new jobs.
  size_t merge_lines(const std::vector<JobLine>& lines, JobTable& job_table);

  // The changes are on disk when it returns.
  void save_changes(const std::vector<Attempt>& attempts, const RunnerConfig& config);

 private:
  Database database_;
  Statement command_query_;
};

}  // namespace cuwarden::batch
