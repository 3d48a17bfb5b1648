#include "batch/execution/batch.h"

#include <fcntl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <format>
#include <stdexcept>

#include "base/secrets.h"
#include "base/text.h"
#include "batch/job_file/gpu_request.h"
#include "batch/render/render.h"
#include "batch/store/state_lookup.h"

namespace cuwarden::batch {
namespace {

using namespace std::chrono_literals;

constexpr auto kPeriodicTaskInterval = 200ms;

sigset_t get_termination_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

[[noreturn]] void terminate_with_signal(int signal) {
  const sigset_t signals = get_termination_signals();
  std::signal(signal, SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &signals, nullptr);
  std::raise(signal);
  _exit(128 + signal);
}

// A path below the working directory is stored as a relative one, so that the directory can be moved or copied.
std::string shorten_path(const fs::path& path) {
  const fs::path relative_path = path.lexically_relative(fs::current_path());
  return relative_path.empty() || *relative_path.begin() == ".." ? path : relative_path;
}

EstablishedJobs try_read_established_jobs(const StateDirectory& state_directory) try {
  return Store(state_directory.get_readable_store(), Store::Access::read).read_established_jobs();
} catch (const std::runtime_error&) {  // there is no store yet, or open_writable_store() reports the error
  return {};
}

Store open_writable_store(const StateDirectory& state_directory, bool use_slurm, const std::vector<JobLine>& lines) {
  // SQLite treats an empty file as a new database, so every job would run again.
  const bool is_blank = !fs::exists(state_directory.get_store_path()) || fs::is_empty(state_directory.get_store_path());
  if (is_blank && fs::exists(state_directory.get_journal_directory())) {
    throw std::runtime_error(
        std::format("the store {} is missing or empty, though the batch has run before. Restore it "
                    "from a copy, or remove the state directory to run every job again",
                    state_directory.get_store_path().string()));
  }
  const bool is_shared = use_slurm || !is_on_local_disk(state_directory.get_root());
  Store store(state_directory.get_store_path(), is_shared ? Store::Access::write_shared : Store::Access::write);
  store.upgrade_jobs(lines);
  for (const fs::path& path : {state_directory.get_log_directory(), state_directory.get_journal_directory(),
                               state_directory.get_request_directory()})
    make_private_directories(path);
  return store;
}

}  // namespace

Batch::Batch(const Options& options, RequestValidator validate_request)
    : options_(options),
      validate_request_(std::move(validate_request)),
      job_file_(options.job_file, options.shell),
      state_directory_(options.state_directory.empty() ? select_state_directory(options.job_file)
                                                       : StateDirectory(options.state_directory)),
      initial_lines_(read_job_lines(try_read_established_jobs(state_directory_))),
      lock_(state_directory_.acquire_lock()),
      syncer_(state_directory_.get_root()),
      writer_(open_writable_store(state_directory_, options.use_slurm, initial_lines_)),
      reader_(state_directory_.get_store_path(), Store::Access::read),
      job_table_(writer_.read_jobs()),
      config_{shorten_path(job_file_.get_name())} {
  const std::optional<std::string> stream_text = job_file_.take_stream_text();
  if (stream_text) replace_file(state_directory_.get_input_path(), *stream_text, true);
  config_.resume_command =
      format_resume_command(stream_text ? state_directory_.get_input_path() : fs::absolute(options.job_file));
  writer_.merge_lines(std::exchange(initial_lines_, {}), job_table_);
  state_directory_.update_latest_link();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  const sigset_t signals = get_termination_signals();
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  signal_fd_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

std::vector<JobLine> Batch::read_job_lines(const EstablishedJobs& established_jobs) {
  std::vector<JobLine> lines = job_file_.read_jobs(established_jobs);
  for (const JobLine& job : lines) {
    try {
      validate_request_(job.request);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(std::format("{}, line {}: {}", job_file_.get_name(), job.line_number, error.what()));
    }
  }
  if (const auto job = std::ranges::find_if(lines, sets_visible_devices, &JobLine::command); job != lines.end()) {
    log_message(std::format(
        "line {} sets CUDA_VISIBLE_DEVICES itself, so it may use a GPU that is untested or assigned to another job. "
        "To request a GPU, start the line with CUDA_VISIBLE_DEVICES=ID",
        job->line_number));
  }
  const auto has_setup = [](const JobLine& job) { return job.command.contains('\n'); };
  if (const auto job = std::ranges::find_if(lines, has_setup); job != lines.end()) {
    log_message(std::format("from line {} on, each job first runs the setup lines (cd, export, source) above it",
                            job->line_number));
  }
  const auto is_established = [&](const JobLine& job) {
    return established_jobs.contains(strip_setup_lines(job.command));
  };
  if (const auto job = std::ranges::find_if(lines, is_established);
      job != lines.end() && !std::ranges::all_of(lines, is_ambiguous_job, &JobLine::command)) {
    log_message(std::format(
        "line {} remains a job, as it was before the other jobs were added. To make it a setup line, use a new --state",
        job->line_number));
  }
  if (const std::optional<int> line = job_file_.get_incomplete_line()) {
    log_message(
        std::format("{}, line {}: the command may be incomplete, so it will not start until a newline terminates it",
                    job_file_.get_name(), *line));
  }
  return lines;
}

// Jobs run in the working directory and within CUDA_VISIBLE_DEVICES, so the command restores both.
std::string Batch::format_resume_command(const fs::path& file) const {
  const char* devices = std::getenv("CUDA_VISIBLE_DEVICES");
  const bool is_set_by_user = devices != nullptr && !options_.use_slurm && std::getenv("SLURM_JOB_ID") == nullptr;
  return std::format("cd {} && {}{}", quote_for_shell(fs::current_path().string()),
                     is_set_by_user ? std::format("CUDA_VISIBLE_DEVICES={} ", quote_for_shell(devices)) : "",
                     state_directory_.format_command(quote_for_shell(file.string()) + options_.resume_options));
}

std::vector<std::string> Batch::get_launch_arguments() const {
  std::vector<std::string> arguments = options_.launch_arguments;
  arguments.push_back("--shell=" + job_file_.get_shell().path);
  for (const std::string& option : job_file_.get_shell().options) arguments.push_back("--shell-option=" + option);
  return arguments;
}

void Batch::set_gpu_statuses(int slot_count, std::vector<GpuStatus> gpus) {
  config_.slot_count = slot_count;
  config_.gpus = std::move(gpus);
}

void Batch::start_run() {
  apply_cancel_requests();
  flush_changes();
  for (const RerunFilter filter : options_.rerun_filters) job_table_.rerun_jobs(filter);
  flush_changes();
  const BatchStatus status = summarize_batch(job_table_, reader_, config_, true);
  const size_t remaining_count = status.count_jobs(JobState::queued) + status.count_jobs(JobState::running);
  std::string message =
      std::format("{} of {} remaining", format_count(remaining_count), format_quantity(status.total_count, "job"));
  if (!status.running_jobs.empty()) message += std::format(", {} already started", status.running_jobs.size());
  log_message(
      std::format("{}; logs are in {}", message, quote_for_shell(state_directory_.get_log_directory().string())));
}

void Batch::record_attempt(const Attempt& attempt) {
  if (!job_table_.record_attempt(attempt) || attempt.state == JobState::running) return;
  // A job that was running at the time of a write-back error may have lost data too.
  if (attempt.node.empty() && attempt.start_time < sync_error_time_)
    job_table_.fail_unsynced_job(attempt.job_id, sync_error_);
  open_group_.ended_jobs.insert(attempt.job_id);
  report_result(attempt.job_id);
}

void Batch::report_result(JobId id) {
  const Attempt& attempt = job_table_.get_job(id).attempt;
  if (!display_.is_live() || attempt.state != JobState::succeeded)
    open_group_.lines += format_job_result(attempt, get_command(id));
}

void Batch::remove_after_commit(std::vector<fs::path> files) {
  std::ranges::move(files, std::back_inserter(open_group_.files));
}

void Batch::log_message(std::string_view message) {
  display_.print_lines(std::format("cuwarden: {}\n", escape_control_characters(mask_secrets(message))));
}

void Batch::merge_job_file_changes() {
  if (!has_unread_changes() || !job_file_.is_stable()) return;
  std::vector<JobLine> lines;
  try {
    lines = read_job_lines(reader_.read_established_jobs());
    has_rejected_edit_ = false;
  } catch (const std::exception& error) {
    has_rejected_edit_ = true;
    return log_message(std::format("{}. Continuing with the previous version of the file", error.what()));
  }
  flush_changes();
  if (const size_t added_count = writer_.merge_lines(lines, job_table_))
    log_message(std::format("{} added", format_quantity(added_count, "job")));
}

// A running job's worker detects the request itself.
void Batch::apply_cancel_requests() {
  for (const JobId id : state_directory_.list_cancel_requests()) {
    if (job_table_.cancel_job(id))
      open_group_.lines += format_job_result(job_table_.get_job(id).attempt, get_command(id));
    if (!job_table_.get_running_jobs().contains(id) && !is_submitted(id))
      open_group_.files.push_back(state_directory_.get_cancel_request_path(id));
  }
}

void Batch::receive_signal() {
  signalfd_siginfo signal_info;
  if (read(signal_fd_.get(), &signal_info, sizeof signal_info) != sizeof signal_info) return;
  if (signal_ != 0) terminate_with_signal(signal_);
  signal_ = signal_info.ssi_signo;
}

void Batch::start_commit() {
  if (!job_table_.has_changes() && open_group_.files.empty() && config_ == saved_config_) return;
  committing_group_ = std::exchange(open_group_, {});
  saved_config_ = config_;
  commit_ = std::async(std::launch::async, [this, attempts = job_table_.take_changes()]() mutable {
    // A Slurm task has flushed its own results, on its node.
    const auto is_local_success = [](const Attempt& attempt) {
      return attempt.state == JobState::succeeded && attempt.node.empty();
    };
    std::expected<void, std::string> synced;
    if (std::ranges::any_of(attempts, is_local_success)) synced = syncer_.sync_results();
    for (Attempt& attempt : attempts) {
      if (!synced && committing_group_.ended_jobs.contains(attempt.job_id))
        fail_unsynced_attempt(attempt, synced.error());
    }
    writer_.save_changes(attempts, saved_config_);
    for (const fs::path& path : committing_group_.files) unlink(path.c_str());
    return synced;
  });
}

// Fails the successes that have not been announced yet, and rewrites their lines.
void Batch::apply_sync_error(const std::string& error) {
  sync_error_ = error;
  sync_error_time_ = get_unix_time();
  committing_group_.lines.clear();
  open_group_.lines.clear();
  open_group_.ended_jobs.merge(committing_group_.ended_jobs);
  for (const JobId id : open_group_.ended_jobs) {
    job_table_.fail_unsynced_job(id, error);
    report_result(id);
  }
}

void Batch::finish_commit() try {
  if (const auto synced = commit_.get(); !synced) apply_sync_error(synced.error());
  display_.print_lines(committing_group_.lines);
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::format(
      "{}. Running jobs continue and record their own results. Fix the error and rerun the command to resume",
      error.what()));
}

void Batch::flush_changes() {
  if (commit_.valid()) finish_commit();
  for (start_commit(); commit_.valid(); start_commit()) finish_commit();
}

bool Batch::wait_for_events(std::vector<pollfd> descriptors) {
  descriptors.push_back({signal_fd_.get(), POLLIN});
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(next_periodic_time_ - TimePoint::clock::now());
  poll(descriptors.data(), descriptors.size(), std::max(timeout, 0ms).count());
  if (descriptors.back().revents != 0) receive_signal();
  if (TimePoint::clock::now() < next_periodic_time_) return false;

  if (commit_.valid() && commit_.wait_for(0s) == std::future_status::ready) finish_commit();
  merge_job_file_changes();
  apply_cancel_requests();
  if (!commit_.valid()) start_commit();
  if (display_.is_live())
    display_.show_panel(format_overview_lines(summarize_batch(job_table_, reader_, config_, true)));
  next_periodic_time_ = TimePoint::clock::now() + kPeriodicTaskInterval;
  return true;
}

int Batch::finish_run() {
  apply_cancel_requests();
  flush_changes();
  const BatchStatus status = summarize_batch(job_table_, reader_, config_, false);
  display_.show_panel({});
  display_.print_lines(format_status_text(status, state_directory_));
  if (signal_ != 0) terminate_with_signal(signal_);
  const bool has_unread_lines = has_rejected_edit_ || job_file_.get_incomplete_line().has_value();
  return status.have_all_succeeded() && !has_unread_lines ? 0 : kExitNotAllSucceeded;
}

size_t request_cancellation(const StateDirectory& state_directory, const JobTable& job_table,
                            const std::vector<JobId>& ids) {
  if (const auto unknown_id = std::ranges::find_if_not(ids, [&](JobId id) { return job_table.has_job(id); });
      unknown_id != ids.end()) {
    throw std::invalid_argument(std::format("there is no job {}; to list them: {}", *unknown_id,
                                            state_directory.format_command("status --jobs")));
  }
  size_t count = 0;
  // The last first, or the queued jobs would start as the running ones stop.
  for (const JobId id : std::set<JobId, std::greater<>>(ids.begin(), ids.end())) {
    if (is_finished(job_table.get_job(id).attempt.state)) continue;
    open_file(state_directory.get_cancel_request_path(id), O_WRONLY | O_CREAT);
    ++count;
  }
  fsync(open_file(state_directory.get_request_directory(), O_RDONLY).get());
  return count;
}

}  // namespace cuwarden::batch
