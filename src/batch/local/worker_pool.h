// The worker processes, each of which runs one job at a time.
//
// A worker outlives its runner: it finishes its job, appends the result to its journal and exits. It holds a lock on
// that journal until it exits, which tells the next runner to wait for the job instead of restarting it.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "batch/core/job_table.h"
#include "batch/execution/attempt_runner.h"

namespace cuwarden::batch {

class WorkerPool {
 public:
  // `arguments` are for `cuwarden batch-worker`.
  WorkerPool(StateDirectory state_directory, std::vector<std::string> arguments);

  // Replays the journals of earlier runners, and takes over the jobs that they left running.
  void adopt_workers(JobTable& job_table);

  bool is_busy() const;
  void start_attempt(const JobAssignment& assignment);
  void request_stop(const Attempt& attempt) const;

  void add_descriptors(std::vector<pollfd>& descriptors) const;

  // Returns the finished attempts. Workers without a socket are checked only if `check_disconnected` is set.
  std::vector<Attempt> collect_results(bool check_disconnected);

  // Finished journals and handled requests, which can be removed once the results of collect_results() are committed.
  std::vector<fs::path> take_obsolete_files() { return std::exchange(obsolete_files_, {}); }

  // Makes the idle workers exit. All results must be committed first.
  void stop_idle_workers();

 private:
  struct Worker {
    fs::path journal_path;  // of its journal
    std::optional<Attempt> attempt;
    pid_t pid = 0;  // 0 unless it is a child of this process
    Fd socket{-1};  // open while it accepts assignments
    std::optional<Journal> journal;
    int completed_job_count = 0;
  };

  Worker& spawn_worker();
  std::optional<Attempt> receive_result(Worker& worker) const;
  std::optional<Attempt> recover_result(const Worker& worker) const;

  StateDirectory state_directory_;
  std::vector<std::string> arguments_;
  std::list<Worker> workers_;
  std::vector<fs::path> obsolete_files_;
};

// A worker's main loop. Assignments arrive on standard input, and standard output holds the journal's lock.
void run_worker(const StateDirectory& state_directory, const fs::path& journal_path,
                const LaunchOptions& launch_options);

}  // namespace cuwarden::batch
