#include "base/json.h"
#include "base/secrets.h"
#include "batch/render/render.h"

namespace cuwarden::batch {
namespace {

const OutputTable<Attempt> kAttemptFindingFields{Omit::if_empty,
                                                 {{"kind", &Attempt::finding_kind},
                                                  {"summary", &Attempt::summary},
                                                  {"fingerprint", &Attempt::fingerprint},
                                                  {"incident", &Attempt::incident_path}}};

const OutputTable<Attempt> kAttemptTimingFields{
    Omit::if_zero,
    {{"node", &Attempt::node}, {"started", &Attempt::start_time}, {"seconds", &Attempt::duration_seconds}}};

const OutputTable<GpuStatus> kGpuStatusFields{Omit::if_null,
                                              {{"id", &GpuStatus::id},
                                               {"label", &GpuStatus::label},
                                               {"condition", &GpuStatus::state},
                                               {"detail", &GpuStatus::detail, Omit::if_empty}}};

void add_attempt_result(Json& object, const Attempt& attempt, const StateDirectory& state_directory) {
  object.add_member("state", to_string(attempt.state));
  if (is_finished(attempt.state) && attempt.duration_seconds > 0) object.add_member("status", attempt.exit_status);
  object.merge_members(to_json(attempt, kAttemptFindingFields));
  if (attempt.number > 0) object.add_member("log", state_directory.get_log_path(attempt).string());
}

Json write_job(const Job& job, const std::string& command, const StateDirectory& state_directory) {
  const Attempt& attempt = job.attempt;
  const std::string_view own_line = strip_setup_lines(command);
  Json object;
  object.add_member("id", attempt.job_id)
      .add_member("line", job.line_number)
      .add_member("command", mask_secrets(own_line))
      .add_member("attempts", attempt.number);
  object.add_member("setup", mask_secrets(command.substr(0, command.size() - own_line.size())), Omit::if_empty);
  add_attempt_result(object, attempt, state_directory);
  object.add_member("suspect", attempt.is_suspect)
      .add_member("gpus", to_json(split_list(attempt.gpus)), Omit::if_empty);
  object.merge_members(to_json(attempt, kAttemptTimingFields));
  return object;
}

Json write_failure_groups(const std::vector<FailureGroup>& groups, const StateDirectory& state_directory) {
  Json array = Json::make_array();
  for (const auto& [example, jobs] : groups) {
    Json object;
    add_attempt_result(object.add_member("count", jobs.size()), example, state_directory);
    array.append_element(std::move(object.add_member("jobs", to_json(jobs))));
  }
  return array;
}

}  // namespace

std::string format_status_json(BatchSnapshot& snapshot, const StateDirectory& state_directory,
                               const std::vector<JobId>* jobs) {
  const BatchStatus status = snapshot.get_status();
  const auto write_job_with_id = [&](JobId id) {
    return write_job(snapshot.get_job_table().get_job(id), snapshot.get_command(id), state_directory);
  };
  Json counts;
  for (const auto& [state, name] : kJobStateNames) counts.add_member(name, status.count_jobs(state));
  Json running = Json::make_array();
  for (const JobAssignment& assignment : status.running_jobs)
    running.append_element(write_job_with_id(assignment.attempt.job_id));

  Json json;
  json.add_member("schema", kStatusSchema)
      .add_member("source", status.config.job_file)
      .add_member("folder", state_directory.get_root().string());
  json.add_member("runner", status.has_runner)
      .add_member("total", status.total_count)
      .add_member("counts", std::move(counts));
  json.add_member("suspect", to_json(status.suspect_jobs)).add_member("unconfirmed", status.unconfirmed_count);
  json.add_member("seconds_left", to_json(status.remaining_seconds));
  json.add_member("gpus", to_json(status.config.gpus, kGpuStatusFields)).add_member("running", std::move(running));
  json.add_member("bugs", write_failure_groups(status.bugs, state_directory));
  json.add_member("failures", write_failure_groups(status.failures, state_directory));

  std::string text = json.to_string();
  if (jobs == nullptr) return text + '\n';
  // Serializes one job at a time: as a tree, 100,000 jobs would take hundreds of megabytes.
  text.back() = ',';
  text += "\"jobs\":[";
  for (const JobId& id : *jobs) text += (&id == jobs->data() ? "\n" : ",\n") + write_job_with_id(id).to_string();
  return text + "]}\n";
}

}  // namespace cuwarden::batch
