// Runs jobs sequentially, each supervised as by run_job(), with this process as the proxy (process/shared_state.h).
//
// Creating a supervisor and a session takes longer than a short job. Jobs that start within one second therefore reuse
// them, until a job uses a GPU or leaves a process running.
#pragma once

#include <functional>

#include "supervise/process/clock.h"
#include "supervise/process/outcome.h"
#include "supervise/process/shared_state.h"
#include "supervise/session/session.h"

namespace cuwarden::supervise {

// The parameters that differ between jobs.
struct JobSpec {
  std::vector<std::string> command;
  EnvironmentVariables variables;  // also set in this process; every job must have the same names
  fs::path output_directory;
  int first_attempt = 1;  // the initial value of CUWARDEN_ATTEMPT
};

class JobExecutor {
 public:
  // Sleeps until SIGCHLD, which the caller keeps blocked, or a short timeout. Returns true if the job must be stopped.
  using WaitCallback = std::function<bool()>;

  explicit JobExecutor(Options options);
  JobExecutor(const JobExecutor&) = delete;
  ~JobExecutor() { stop_supervisor(); }

  // The job has its own session and no input. Its output and cuwarden's messages go to `log`, which is not retained.
  // It runs until its GPU processes have exited (BackgroundMonitor). To stop it, all its processes get SIGTERM
  // (Terminator). If this process is killed, so is the whole job.
  // Gives ExitReason::unfinished if the supervisor exited before starting it. Throws if no supervisor can be created.
  Outcome execute_job(const JobSpec& job, const Fd& log, const WaitCallback& wait);

 private:
  void ensure_supervisor(const Fd& log);
  void stop_supervisor();
  [[noreturn]] void serve_job_requests(const Fd& socket, pid_t proxy_pid) noexcept;
  Outcome wait_for_outcome(const WaitCallback& wait);

  Options options_;
  std::shared_ptr<SharedJobState> shared_state_ = create_shared_job_state();
  std::unique_ptr<Session> session_;
  pid_t supervisor_pid_ = 0;
  Fd socket_;
  Time reuse_deadline_;
};

}  // namespace cuwarden::supervise
