#include "supervise/job.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <memory>

#include "supervise/process/inherited_descriptors.h"
#include "supervise/retries.h"
#include "supervise/signal_proxy.h"
#include "supervise/supervisor.h"

namespace cuwarden::supervise {
namespace {

// Set only in the signal proxy.
std::shared_ptr<SharedJobState> crash_handler_state;

// Before and between attempts, Ctrl+C has its default action.
AttemptResult run_single_attempt(const Options& options, int retry_index) {
  crash_handler_state.reset();
  const SignalState signal_state([] {
    if (crash_handler_state) crash_handler_state->proxy_crashed = true;
  });
  const std::unique_ptr<Session> session = try_create_session(options);
  const auto shared_state = create_shared_job_state();
  AttemptContext attempt{.options = options,
                         .signal_state = signal_state,
                         .shared_state = *shared_state,
                         .session = session.get(),
                         .variables = session ? session->get_variables() : EnvironmentVariables(),
                         .is_last = retry_index == options.retries,
                         .proxy_pid = getpid()};
  if (options.retries > 0) attempt.variables["CUWARDEN_ATTEMPT"] = std::to_string(retry_index + 1);

  const pid_t supervisor_pid = fork();
  if (supervisor_pid < 0) throw_errno("cannot start the job");
  if (supervisor_pid == 0) run_supervisor(attempt);
  crash_handler_state = shared_state;
  AttemptResult result{.outcome = run_signal_proxy(attempt, supervisor_pid), .interrupted = shared_state->interrupted};
  if (is_retryable(result.outcome) && !attempt.is_last && !result.interrupted) signal_state.restore_inherited_state();
  return result;
}

}  // namespace

Outcome run_job(const Options& options) {
  reserve_standard_streams();
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  return run_with_retries(options, run_single_attempt);
}

}  // namespace cuwarden::supervise
