#include "batch/core/job_table.h"

#include <algorithm>
#include <utility>

namespace cuwarden::batch {
namespace {

// If two GPUs fail while running a job, the job may be the cause, so it is not run on a third.
constexpr int kMaxRequeueCount = 1;

void requeue_attempt(Attempt& attempt) {
  attempt = Attempt{.job_id = attempt.job_id, .number = attempt.number, .requeue_count = attempt.requeue_count};
}

bool matches_rerun_filter(const Attempt& attempt, RerunFilter filter) {
  if (filter == RerunFilter::suspect) return attempt.is_suspect && is_finished(attempt.state);
  return filter == RerunFilter::failed ? is_failure(attempt.state) : attempt.state == JobState::cancelled;
}

}  // namespace

JobTable::JobTable(std::vector<Job> jobs) : jobs_(std::move(jobs)) {
  for (const Job& job : jobs_) add_to_indexes(job);
}

template <typename Modifier>
void JobTable::update_attempt(JobId id, Modifier modify) {
  Job& job = jobs_.at(id - 1);
  remove_from_indexes(job);
  modify(job.attempt);
  add_to_indexes(job);
  changed_jobs_.insert(id);
}

void JobTable::add_to_indexes(const Job& job) {
  const auto insert_id = [&](std::set<JobId>& ids) { ids.insert(ids.end(), job.attempt.job_id); };
  if (job.attempt.state == JobState::queued && job.line_number != 0) insert_id(queue_[job.request]);
  if (job.attempt.state == JobState::running) insert_id(running_jobs_);
  for (const std::string& gpu : split_list(job.attempt.unconfirmed_gpus))
    insert_id(unconfirmed_jobs_[gpu].since_test_start);
}

void JobTable::remove_from_indexes(const Job& job) {
  if (const auto queue = queue_.find(job.request); queue != queue_.end()) {
    queue->second.erase(job.attempt.job_id);
    if (queue->second.empty()) queue_.erase(queue);
  }
  running_jobs_.erase(job.attempt.job_id);
  for (const std::string& gpu : split_list(job.attempt.unconfirmed_gpus)) {
    unconfirmed_jobs_[gpu].before_test.erase(job.attempt.job_id);
    unconfirmed_jobs_[gpu].since_test_start.erase(job.attempt.job_id);
  }
}

void JobTable::handle_suspect_result(Attempt& attempt, bool can_requeue) const {
  attempt.is_suspect = attempt.state != JobState::cancelled;
  attempt.unconfirmed_gpus.clear();
  if (!can_requeue) return;
  if (is_incident(attempt.state)) {
    if (attempt.requeue_count++ < kMaxRequeueCount) requeue_attempt(attempt);
  } else if (attempt.is_suspect && rerun_suspects_) {
    requeue_attempt(attempt);
  }
}

JobId JobTable::add_job(const GpuRequest& request, int line_number) {
  const JobId id = jobs_.size() + 1;
  add_to_indexes(jobs_.emplace_back(Job{line_number, request, {.job_id = id}}));
  return id;
}

void JobTable::set_line_number(JobId id, int line_number) {
  Job& job = jobs_.at(id - 1);
  remove_from_indexes(job);
  job.line_number = line_number;
  add_to_indexes(job);
}

Attempt JobTable::make_next_attempt(JobId id) const {
  return {.job_id = id,
          .number = get_job(id).attempt.number + 1,
          .state = JobState::running,
          .start_time = get_unix_time()};
}

bool JobTable::record_attempt(Attempt attempt) {
  if (!has_job(attempt.job_id)) return false;
  const Attempt& latest = get_job(attempt.job_id).attempt;
  const bool finishes_latest =
      attempt.number == latest.number && latest.state == JobState::running && attempt.state != JobState::running;
  if (attempt.number <= latest.number && !finishes_latest) return false;

  attempt.requeue_count = latest.requeue_count;
  if (attempt.state == JobState::queued) {
    requeue_attempt(attempt);
  } else if (is_finished(attempt.state) && (attempt.is_suspect || (finishes_latest && latest.is_suspect))) {
    // A job that chose its own GPU would choose that one again.
    handle_suspect_result(attempt, !finishes_latest || subtract_list(attempt.gpus, latest.gpus).empty());
  }
  update_attempt(attempt.job_id, [&](Attempt& stored) { stored = std::move(attempt); });
  return true;
}

void JobTable::abandon_attempt(JobId id, JobState state, std::string summary) {
  Attempt attempt = get_job(id).attempt;
  attempt.state = state;
  attempt.summary = std::move(summary);
  record_attempt(std::move(attempt));
}

void JobTable::fail_unsynced_job(JobId id, const std::string& sync_error) {
  update_attempt(id, [&](Attempt& attempt) { fail_unsynced_attempt(attempt, sync_error); });
}

bool JobTable::cancel_job(JobId id) {
  if (!has_job(id) || get_job(id).attempt.state != JobState::queued) return false;
  update_attempt(id, [](Attempt& attempt) { attempt.state = JobState::cancelled; });
  return true;
}

size_t JobTable::rerun_jobs(RerunFilter filter) {
  rerun_suspects_ |= filter == RerunFilter::suspect;
  size_t count = 0;
  for (const Job& job : jobs_) {
    if (job.line_number == 0 || !matches_rerun_filter(job.attempt, filter)) continue;
    update_attempt(job.attempt.job_id, requeue_attempt);
    ++count;
  }
  return count;
}

void JobTable::record_test_start(const std::string& gpu) {
  unconfirmed_jobs_[gpu].before_test.merge(unconfirmed_jobs_[gpu].since_test_start);
}

void JobTable::record_test_pass(const std::string& gpu) {
  // Bypasses update_attempt(), which would lose track of the tests in progress on an attempt's other GPUs.
  for (const JobId id : std::exchange(unconfirmed_jobs_[gpu].before_test, {})) {
    Attempt& attempt = jobs_[id - 1].attempt;
    std::vector<std::string> other_gpus = split_list(attempt.unconfirmed_gpus);
    std::erase(other_gpus, gpu);
    attempt.unconfirmed_gpus = join_list(other_gpus);
    changed_jobs_.insert(id);
  }
}

size_t JobTable::mark_results_suspect(const std::string& gpu) {
  for (const JobId id : std::set(running_jobs_)) {
    if (std::ranges::contains(split_list(get_job(id).attempt.gpus), gpu))
      update_attempt(id, [](Attempt& attempt) { attempt.is_suspect = true; });
  }
  record_test_start(gpu);
  size_t count = 0;
  for (const JobId id : std::exchange(unconfirmed_jobs_[gpu].before_test, {})) {
    update_attempt(id, [&](Attempt& attempt) { handle_suspect_result(attempt); });
    count += get_job(id).attempt.is_suspect ? 1 : 0;
  }
  return count;
}

std::vector<std::string> JobTable::list_unconfirmed_gpus() const {
  std::vector<std::string> gpus;
  for (const auto& [gpu, jobs] : unconfirmed_jobs_) {
    if (has_unconfirmed_results(gpu)) gpus.push_back(gpu);
  }
  return gpus;
}

bool JobTable::has_unconfirmed_results(const std::string& gpu) const {
  const auto entry = unconfirmed_jobs_.find(gpu);
  return entry != unconfirmed_jobs_.end() &&
         !(entry->second.since_test_start.empty() && entry->second.before_test.empty());
}

std::vector<Attempt> JobTable::take_changes() {
  std::vector<Attempt> attempts;
  attempts.reserve(changed_jobs_.size());
  for (const JobId id : std::exchange(changed_jobs_, {})) attempts.push_back(get_job(id).attempt);
  return attempts;
}

}  // namespace cuwarden::batch
