// An open batch: the state that the local runner and the Slurm submitter share.
//
// A second thread commits changes to the store in groups, so jobs never wait for the disk. A job is announced as
// finished only after its result is committed, which happens only after the job's own files are on disk.
#pragma once

#include <poll.h>

#include <chrono>
#include <expected>
#include <functional>
#include <future>
#include <string>
#include <vector>

#include "batch/core/scheduler.h"
#include "batch/job_file/watcher.h"
#include "batch/render/terminal_display.h"
#include "batch/store/file_system.h"
#include "batch/store/state_directory.h"
#include "batch/store/store.h"

namespace cuwarden::batch {

inline constexpr int kExitNotAllSucceeded = 1;
inline constexpr int kExitNoUsableGpu = 3;

struct Options {
  std::string job_file;  // "-" for standard input
  fs::path state_directory;
  std::vector<RerunFilter> rerun_filters;
  std::string shell;                          // --shell, or empty
  std::vector<std::string> launch_arguments;  // for workers and tasks, without the shell
  std::string resume_options;                 // this command line's options, without --rerun and --state

  std::vector<std::string> gpus;  // IDs; empty for all that are visible
  SchedulingPolicy policy;

  bool use_slurm = false;
  std::vector<std::string> sbatch_arguments;
};

class Batch {
 public:
  // Throws std::invalid_argument for a request that cannot be met.
  using RequestValidator = std::function<void(const GpuRequest&)>;

  // Parses the job file. Only if it is valid, locks the state directory and merges the jobs into the store.
  Batch(const Options& options, RequestValidator validate_request);

  const StateDirectory& get_state_directory() const { return state_directory_; }
  JobTable& get_job_table() { return job_table_; }
  std::string get_command(JobId id) { return reader_.read_command(id); }
  std::vector<std::string> get_launch_arguments() const;
  void set_gpu_statuses(int slot_count, std::vector<GpuStatus> gpus);

  // Applies pending cancellations, and then --rerun. Call it after replaying the journals.
  void start_run();

  // True for a job that another process may still start. Its cancel request is kept, since that is what stops it.
  std::function<bool(JobId)> is_submitted = [](JobId) { return false; };

  // Records the start or result of an attempt.
  void record_attempt(const Attempt& attempt);
  void remove_after_commit(std::vector<fs::path> files);
  void log_message(std::string_view message);

  // Waits until one of `descriptors` is ready or the periodic tasks are due. Returns true if it ran those, about five
  // times a second: commit, redraw, and check for new lines and cancellations.
  bool wait_for_events(std::vector<pollfd> descriptors = {});

  // Returns the SIGINT or SIGTERM that was received, or 0. A second one terminates the process immediately.
  int get_signal() const { return signal_; }
  bool has_unread_changes() const { return signal_ == 0 && job_file_.has_changed(); }

  // Blocks until all changes are committed.
  void flush_changes();

  // Prints the final report. Returns the exit status, or terminates the process with get_signal().
  int finish_run();

 private:
  std::vector<JobLine> read_job_lines(const EstablishedJobs& established_jobs);
  std::string format_resume_command(const fs::path& file) const;
  void merge_job_file_changes();
  void apply_cancel_requests();
  void receive_signal();
  void start_commit();
  void finish_commit();
  void apply_sync_error(const std::string& error);
  void report_result(JobId id);

  struct CommitGroup {
    std::string lines;            // to print after the commit
    std::vector<fs::path> files;  // to remove after the commit
    std::set<JobId> ended_jobs;
  };

  const Options& options_;
  RequestValidator validate_request_;
  JobFileWatcher job_file_;
  TerminalDisplay display_;
  StateDirectory state_directory_;
  std::vector<JobLine> initial_lines_;
  Fd lock_;
  ResultSyncer syncer_;
  Store writer_;  // owned by the commit thread while that runs
  Store reader_;
  JobTable job_table_;
  RunnerConfig config_;
  RunnerConfig saved_config_;
  Fd signal_fd_;
  int signal_ = 0;
  bool has_rejected_edit_ = false;
  TimePoint next_periodic_time_;
  CommitGroup open_group_;
  CommitGroup committing_group_;
  std::string sync_error_;
  double sync_error_time_ = 0;                            // Unix time
  std::future<std::expected<void, std::string>> commit_;  // the result of ResultSyncer::sync_results()
};

// `cuwarden batch FILE`. Each returns the exit status.
int run_locally(const Options& options);
int run_on_slurm(const Options& options);

// Creates cancel requests, which a job's worker or the next runner acts on. Returns the number of unfinished jobs in
// `ids`.
size_t request_cancellation(const StateDirectory& state_directory, const JobTable& job_table,
                            const std::vector<JobId>& ids);

}  // namespace cuwarden::batch
