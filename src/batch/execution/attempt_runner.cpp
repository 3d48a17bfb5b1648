#include "batch/execution/attempt_runner.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <format>
#include <fstream>

#include "base/procfs.h"
#include "base/text.h"
#include "gpu/health/history.h"
#include "supervise/process/process_list.h"

namespace cuwarden::batch {
namespace {

using Clock = std::chrono::steady_clock;

constexpr timespec kRequestPollInterval = {.tv_nsec = 200'000'000};
constexpr std::chrono::seconds kMaxSignalDelay{1};

// An attempt's processes are identified by two inherited markers: this variable, and a lock on their log.
constexpr const char* kLogVariable = "CUWARDEN_LOG";

sigset_t get_attempt_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

supervise::Options build_supervision_options(const LaunchOptions& launch_options) {
  supervise::Options options = launch_options.supervision;
  options.stop_on_fault = true;
  options.test_gpus = launch_options.test_gpus && options.retries > 0;
  options.use_quarantined = !options.test_gpus;  // the runner has already checked
  options.record_history = false;
  std::error_code error;
  options.reported_directory = fs::current_path(error);
  return options;
}

supervise::JobSpec build_supervised_task(const JobAssignment& assignment, const LaunchOptions& launch_options,
                                         const fs::path& log_path) {
  const Attempt& attempt = assignment.attempt;
  supervise::JobSpec task{.command = build_job_argv(launch_options.shell, assignment.command),
                          .variables = {{"CUWARDEN_JOB", std::to_string(attempt.job_id)}, {kLogVariable, log_path}},
                          .first_attempt = attempt.number};
  if (attempt.node.empty()) task.variables["CUDA_VISIBLE_DEVICES"] = attempt.gpus;  // otherwise Slurm has set it
  if (!launch_options.output_directory.empty())
    task.output_directory = launch_options.output_directory / log_path.stem();
  return task;
}

// Waits up to kRequestPollInterval. If the job must stop, returns the state to record in place of its exit status,
// since its work is incomplete.
std::optional<JobState> wait_for_stop_request(const Attempt& attempt, const StateDirectory& state_directory) {
  const sigset_t signals = get_attempt_signals();
  const int signal = sigtimedwait(&signals, nullptr, &kRequestPollInterval);
  if (signal == SIGCHLD) return std::nullopt;
  if (access(state_directory.get_cancel_request_path(attempt.job_id).c_str(), F_OK) == 0) return JobState::cancelled;
  if (signal > 0 || access(state_directory.get_stop_request_path(attempt).c_str(), F_OK) == 0) return JobState::queued;
  return std::nullopt;
}

JobState to_job_state(const supervise::Outcome& outcome) {
  if (outcome.exit_reason == supervise::ExitReason::unfinished) return JobState::queued;
  if (outcome.exit_reason == supervise::ExitReason::fault) return JobState::crashed;
  if (outcome.exit_reason == supervise::ExitReason::hang) return JobState::hung;
  return outcome.status == 0 ? JobState::succeeded : JobState::failed;
}

void apply_outcome(const supervise::Outcome& outcome, Attempt& attempt) {
  attempt.state = to_job_state(outcome);
  attempt.exit_status = outcome.status;
  attempt.summary = outcome.summary;
  attempt.fingerprint = outcome.fingerprint;
  attempt.incident_path = outcome.incident_directory;
  attempt.finding_kind = outcome.kind;
}

// A job can override CUDA_VISIBLE_DEVICES, so its result depends on the GPUs that the agent saw it use.
void record_used_gpus(const supervise::Outcome& outcome, Attempt& attempt) {
  if (outcome.gpus.empty()) return;
  const std::string assigned_gpus = std::exchange(attempt.gpus, join_list(outcome.gpus));
  for (const std::string& uuid : subtract_list(attempt.gpus, assigned_gpus)) {
    const gpu::History history = gpu::load_history(uuid);
    attempt.is_suspect |= history.quarantine || !history.driver.faults.empty();
  }
}

}  // namespace

ScopedSignalBlock::ScopedSignalBlock() {
  const sigset_t signals = get_attempt_signals();
  sigprocmask(SIG_BLOCK, &signals, &previous_mask_);
}

ScopedSignalBlock::~ScopedSignalBlock() { sigprocmask(SIG_SETMASK, &previous_mask_, nullptr); }

AttemptRunner::AttemptRunner(const LaunchOptions& launch_options, const StateDirectory& state_directory)
    : launch_options_(launch_options),
      state_directory_(state_directory),
      executor_(build_supervision_options(launch_options)) {}

Attempt AttemptRunner::supervise_attempt(const JobAssignment& assignment) {
  Attempt attempt = assignment.attempt;
  const fs::path log_path = state_directory_.get_log_path(attempt);
  Fd log = open_file(log_path, O_WRONLY | O_CREAT | O_APPEND);
  try_lock_file(log);
  // The runner polls for requests only periodically.
  if (fs::exists(state_directory_.get_cancel_request_path(attempt.job_id))) {
    attempt.state = JobState::cancelled;
    return attempt;
  }
  std::optional<JobState> stop_state;
  const auto poll_stop_request = [&] {
    const std::optional<JobState> requested_state = wait_for_stop_request(attempt, state_directory_);
    if (!stop_state) stop_state = requested_state;
    return stop_state.has_value();
  };
  const Clock::time_point start_time = Clock::now();
  const supervise::Outcome outcome =
      executor_.execute_job(build_supervised_task(assignment, launch_options_, log_path), log, poll_stop_request);
  apply_outcome(outcome, attempt);
  record_used_gpus(outcome, attempt);
  log = Fd();
  attempt.duration_seconds = std::chrono::duration<double>(Clock::now() - start_time).count();
  // Slurm signals a task's processes one by one, so the job may die of its SIGTERM before this process gets one.
  if (!attempt.node.empty() && attempt.state == JobState::failed) {
    for (const Clock::time_point deadline = Clock::now() + kMaxSignalDelay; !stop_state && Clock::now() < deadline;)
      poll_stop_request();
  }
  attempt.state = stop_state.value_or(attempt.state);
  if (!stop_state && is_finished(attempt.state)) {
    attempt.unconfirmed_gpus = attempt.gpus;
  } else {
    while (!kill_orphaned_attempt(attempt, state_directory_)) nanosleep(&kRequestPollInterval, nullptr);
  }
  return attempt;
}

Attempt AttemptRunner::run_attempt(const JobAssignment& assignment, const ScopedSignalBlock& /*held*/) {
  Attempt attempt = assignment.attempt;
  try {
    attempt = supervise_attempt(assignment);
  } catch (const std::exception& error) {
    attempt.state = JobState::queued;
    attempt.host_error = error.what();
  }
  if (is_disk_full(state_directory_.get_root())) {
    attempt.host_error =
        std::format("the disk is full, so {} may be truncated", state_directory_.get_log_path(attempt).string());
  } else if (attempt.state == JobState::failed && is_disk_full(".")) {
    attempt.host_error = std::format("the disk is full in the working directory, where job {} failed", attempt.job_id);
  }
  if (!attempt.host_error.empty() && attempt.state == JobState::failed)
    attempt.state = JobState::queued;  // probably not the job's fault
  return attempt;
}

bool kill_orphaned_attempt(const Attempt& attempt, const StateDirectory& state_directory) {
  const std::string environment_entry =
      std::format("{}={}", kLogVariable, state_directory.get_log_path(attempt).string());
  bool has_processes = false;
  std::vector<ProcessStat> killed_processes;
  for (const ProcessStat& process : list_all_processes()) {
    if (!std::ranges::contains(read_proc_strings(process.pid, "environ"), environment_entry)) continue;
    has_processes = true;
    // A process that is stuck in the kernel is found again at every call.
    const uint64_t pending_signals = parse_proc_field(read_proc_file(process.pid, "status"), "ShdPnd", 16);
    if ((pending_signals & get_signal_bit(SIGKILL)) == 0 && kill(process.pid, SIGKILL) == 0)
      killed_processes.push_back(process);
  }
  if (killed_processes.empty()) return !has_processes && !is_file_locked(state_directory.get_log_path(attempt));
  std::ofstream(state_directory.get_log_path(attempt), std::ios::app)
      << "cuwarden: sent SIGKILL to " << escape_control_characters(supervise::format_all_processes(killed_processes))
      << ": left over from this attempt\n";
  return false;
}

}  // namespace cuwarden::batch
