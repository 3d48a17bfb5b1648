#include "batch/store/status.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace cuwarden::batch {
namespace {

using FailureCause = std::tuple<JobState, std::string_view, int>;

void add_to_failure_group(std::map<FailureCause, FailureGroup>& groups, const Attempt& attempt) {
  const bool has_fingerprint = !attempt.fingerprint.empty();
  FailureGroup& group = groups[{attempt.state, has_fingerprint ? attempt.fingerprint : attempt.summary,
                                has_fingerprint ? 0 : attempt.exit_status}];
  if (group.jobs.empty()) group.example = attempt;
  group.jobs.push_back(attempt.job_id);
}

std::optional<double> estimate_remaining_seconds(const JobTable& job_table, const BatchStatus& status,
                                                 double mean_seconds) {
  double slot_seconds = 0;  // the total remaining work
  double longest_seconds = job_table.get_queue().empty() ? 0 : mean_seconds;
  for (const auto& [request, ids] : job_table.get_queue()) slot_seconds += mean_seconds * request.count * ids.size();
  for (const JobAssignment& assignment : status.running_jobs) {
    const double remaining_seconds = std::max(0.0, mean_seconds - (status.time - assignment.attempt.start_time));
    slot_seconds += remaining_seconds * job_table.get_job(assignment.attempt.job_id).request.count;
    longest_seconds = std::max(longest_seconds, remaining_seconds);
  }
  const size_t slot_count = status.config.slot_count > 0 ? status.config.slot_count : status.running_jobs.size();
  if (slot_count == 0 || slot_seconds == 0) return std::nullopt;
  return std::max(longest_seconds, slot_seconds / slot_count);
}

// Without a runner the store is stale, since workers and Slurm tasks continue.
void replay_journals(JobTable& job_table, const StateDirectory& state_directory) {
  std::set<JobId> live_jobs;
  for (const fs::path& path : list_directory_or_throw(state_directory.get_journal_directory())) {
    const bool has_writer = path.extension() == kSlurmJournalExtension || is_file_locked(path);
    const std::vector<Attempt> attempts = read_journal(path);
    for (const Attempt& attempt : attempts) job_table.record_attempt(attempt);
    if (has_writer && !attempts.empty()) live_jobs.insert(attempts.back().job_id);
  }
  for (const JobId id : std::set(job_table.get_running_jobs())) {
    if (!live_jobs.contains(id)) job_table.abandon_attempt(id);
  }
  for (const JobId id : state_directory.list_cancel_requests()) job_table.cancel_job(id);
}

}  // namespace

BatchStatus summarize_batch(const JobTable& job_table, Store& store, RunnerConfig config, bool has_runner) {
  BatchStatus status{.config = std::move(config), .has_runner = has_runner, .time = get_unix_time()};
  std::map<FailureCause, FailureGroup> groups;
  double succeeded_seconds = 0;
  for (const auto& [line_number, request, attempt] : job_table.get_jobs()) {
    if (line_number == 0 && attempt.state != JobState::running) continue;
    ++status.total_count;
    ++status.counts[static_cast<size_t>(attempt.state)];
    if (attempt.is_suspect && is_finished(attempt.state)) status.suspect_jobs.push_back(attempt.job_id);
    if (!attempt.unconfirmed_gpus.empty()) ++status.unconfirmed_count;
    if (attempt.state == JobState::running)
      status.running_jobs.push_back({attempt, store.read_command(attempt.job_id)});
    if (attempt.state == JobState::succeeded) succeeded_seconds += attempt.duration_seconds;
    if (is_failure(attempt.state)) add_to_failure_group(groups, attempt);
  }
  for (auto& [cause, group] : groups) {
    (is_incident(group.example.state) ? status.bugs : status.failures).push_back(std::move(group));
  }
  for (auto* list : {&status.bugs, &status.failures}) {
    std::ranges::stable_sort(*list, std::greater(), [](const FailureGroup& group) { return group.jobs.size(); });
  }
  if (const size_t sample_count = status.count_jobs(JobState::succeeded); sample_count > 0 && has_runner) {
    status.remaining_seconds = estimate_remaining_seconds(job_table, status, succeeded_seconds / sample_count);
  }
  return status;
}

BatchSnapshot::BatchSnapshot(const StateDirectory& state_directory)
    : store_(state_directory.get_readable_store(), Store::Access::read),
      has_runner_(state_directory.has_runner()),
      job_table_(store_.read_jobs()) {
  if (!has_runner_) replay_journals(job_table_, state_directory);
}

}  // namespace cuwarden::batch
