// The state machine of every job. It does no I/O: the store and the journals load and save it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "batch/core/job.h"

namespace cuwarden::batch {

// The queued jobs, by GPU request. No set is empty.
using JobQueue = std::map<GpuRequest, std::set<JobId>>;

enum class RerunFilter { failed, suspect, cancelled };

class JobTable {
 public:
  // jobs[i] is job i + 1.
  explicit JobTable(std::vector<Job> jobs = {});

  const std::vector<Job>& get_jobs() const { return jobs_; }
  bool has_job(JobId id) const { return id >= 1 && id <= jobs_.size(); }
  const Job& get_job(JobId id) const { return jobs_.at(id - 1); }
  const JobQueue& get_queue() const { return queue_; }
  const std::set<JobId>& get_running_jobs() const { return running_jobs_; }

  JobId add_job(const GpuRequest& request, int line_number);
  void set_line_number(JobId id, int line_number);

  // Returns the record that starts the job's next attempt.
  Attempt make_next_attempt(JobId id) const;

  // Records the start or result of an attempt. Returns false for a stale record, so a journal can be replayed at any
  // time.
  bool record_attempt(Attempt attempt);

  // Finishes an attempt that will never report a result.
  void abandon_attempt(JobId id, JobState state = JobState::queued, std::string summary = {});

  // See fail_unsynced_attempt().
  void fail_unsynced_job(JobId id, const std::string& sync_error);

  bool cancel_job(JobId id);  // returns false unless the job is queued

  // Requeues the matching jobs. RerunFilter::suspect also applies to jobs that become suspect later.
  size_t rerun_jobs(RerunFilter filter);

  // A test confirms only the attempts that had finished when it started.
  void record_test_start(const std::string& gpu);
  void record_test_pass(const std::string& gpu);

  // Marks every attempt on `gpu` since its last passed test as suspect. One that crashed or hung is requeued instead,
  // and a running one is handled when it finishes. Returns the number of newly suspect finished jobs.
  size_t mark_results_suspect(const std::string& gpu);

  // Returns the GPUs with a finished attempt that no test has confirmed.
  std::vector<std::string> list_unconfirmed_gpus() const;
  bool has_unconfirmed_results(const std::string& gpu) const;

  // Returns the attempts that have changed since the last call.
  std::vector<Attempt> take_changes();
  bool has_changes() const { return !changed_jobs_.empty(); }

 private:
  struct UnconfirmedJobs {
    std::set<JobId> before_test;
    std::set<JobId> since_test_start;
  };

  template <typename Modifier>
  void update_attempt(JobId id, Modifier modify);
  void handle_suspect_result(Attempt& attempt, bool can_requeue = true) const;
  void add_to_indexes(const Job& job);
  void remove_from_indexes(const Job& job);

  std::vector<Job> jobs_;
  JobQueue queue_;
  std::set<JobId> running_jobs_;
  std::map<std::string, UnconfirmedJobs> unconfirmed_jobs_;
  std::set<JobId> changed_jobs_;
  bool rerun_suspects_ = false;
};

}  // namespace cuwarden::batch
