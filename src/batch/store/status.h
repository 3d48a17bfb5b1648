// The status of a batch: one summary for the live display, the final report and `batch status`.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "batch/store/journal.h"
#include "batch/store/store.h"

namespace cuwarden::batch {

// Jobs that failed with the same fingerprint or, without one, the same summary and exit status.
struct FailureGroup {
  Attempt example;
  std::vector<JobId> jobs;
};

struct BatchStatus {
  RunnerConfig config;
  bool has_runner = false;
  size_t total_count = 0;
  std::array<size_t, kJobStateNames.size()> counts{};
  std::vector<JobId> suspect_jobs;
  size_t unconfirmed_count = 0;  // finished, with no test of the GPU since
  std::vector<JobAssignment> running_jobs;
  std::vector<FailureGroup> bugs;      // crashes and hangs, the most frequent first
  std::vector<FailureGroup> failures;  // the others
  std::optional<double> remaining_seconds;
  double time = 0;

  size_t count_jobs(JobState state) const { return counts[static_cast<size_t>(state)]; }
  bool have_all_succeeded() const { return count_jobs(JobState::succeeded) == total_count && suspect_jobs.empty(); }
};

BatchStatus summarize_batch(const JobTable& job_table, Store& store, RunnerConfig config, bool has_runner);

// A read-only view of a batch, for a process other than its runner.
class BatchSnapshot {
 public:
  explicit BatchSnapshot(const StateDirectory& state_directory);

  const JobTable& get_job_table() const { return job_table_; }
  BatchStatus get_status() { return summarize_batch(job_table_, store_, store_.read_config(), has_runner_); }
  std::string get_command(JobId id) { return store_.read_command(id); }

 private:
  Store store_;
  bool has_runner_;
  JobTable job_table_;
};

}  // namespace cuwarden::batch
