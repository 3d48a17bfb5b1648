#include <algorithm>
#include <format>
#include <span>

#include "base/secrets.h"
#include "base/text.h"
#include "batch/render/render.h"

namespace cuwarden::batch {
namespace {

constexpr size_t kMaxListedGroups = 10;
constexpr size_t kMaxListedJobs = 6;
constexpr size_t kMaxOverviewLines = 40;

std::string format_seconds(double seconds) {
  const std::chrono::duration<double> clamped_duration(std::clamp(seconds, 0.0, 1e9));
  return format_duration(std::chrono::duration_cast<std::chrono::nanoseconds>(clamped_duration));
}

// "jobs 3, 9, 12 and 38 more"
std::string format_job_ids(const std::vector<JobId>& ids) {
  std::string text = ids.size() == 1 ? "job" : "jobs";
  for (size_t i = 0; i < std::min(ids.size(), kMaxListedJobs); ++i)
    text += std::format("{} {}", i == 0 ? "" : ",", ids[i]);
  return ids.size() > kMaxListedJobs ? std::format("{} and {} more", text, format_count(ids.size() - kMaxListedJobs))
                                     : text;
}

std::string format_headline(const BatchStatus& status) {
  std::string text = std::format("{}: {}", escape_control_characters(status.config.job_file),
                                 format_quantity(status.total_count, "job"));
  const char* separator = ": ";
  for (const JobState state : {JobState::succeeded, JobState::failed, JobState::crashed, JobState::hung,
                               JobState::cancelled, JobState::running, JobState::queued}) {
    if (status.count_jobs(state) == 0) continue;
    text += std::format("{}{} {}", std::exchange(separator, ", "), format_count(status.count_jobs(state)),
                        to_string(state));
  }
  if (!status.suspect_jobs.empty()) text += std::format("; {} suspect", format_count(status.suspect_jobs.size()));
  if (status.remaining_seconds)
    text += std::format("; about {} remaining", format_seconds(std::max(1.0, *status.remaining_seconds)));
  return text + '\n';
}

std::string format_running_job(const JobAssignment& assignment, const BatchStatus& status) {
  const Attempt& attempt = assignment.attempt;
  return std::format("job {}{}, {}: {}\n", attempt.job_id,
                     attempt.node.empty() ? "" : " on " + escape_control_characters(attempt.node),
                     format_seconds(status.time - attempt.start_time),
                     escape_control_characters(mask_secrets(strip_setup_lines(assignment.command))));
}

std::string format_failure_cause(const Attempt& attempt) {
  if (!attempt.summary.empty()) return escape_control_characters(attempt.summary);
  return attempt.state == JobState::failed ? std::format("exit status {}", attempt.exit_status)
                                           : std::string(to_string(attempt.state));
}

std::string format_failure_groups(const std::vector<FailureGroup>& groups, const StateDirectory& state_directory) {
  std::string text;
  for (const auto& [example, jobs] : std::span(groups).first(std::min(groups.size(), kMaxListedGroups))) {
    const std::string tag =
        example.fingerprint.empty() ? "" : std::format(" [{}]", escape_control_characters(example.fingerprint));
    const std::string evidence = example.incident_path.empty()
                                     ? "see " + quote_for_shell(state_directory.get_log_path(example).string())
                                     : "cuwarden explain " + quote_for_shell(example.incident_path);
    text += std::format("{:>7}  {}{}\n         {}; {}\n", format_count(jobs.size()), format_failure_cause(example), tag,
                        format_job_ids(jobs), escape_control_characters(evidence));
  }
  if (groups.size() > kMaxListedGroups)
    text += std::format("  and {} more; --json lists all\n", groups.size() - kMaxListedGroups);
  return text;
}

// "41 crashes, 2 distinct bugs"
std::string format_bugs_heading(const BatchStatus& status) {
  std::string text;
  if (const size_t crash_count = status.count_jobs(JobState::crashed))
    text += format_quantity(crash_count, "crash") + ", ";
  if (const size_t hang_count = status.count_jobs(JobState::hung)) text += format_quantity(hang_count, "hang") + ", ";
  return text + format_quantity(status.bugs.size(), "distinct bug");
}

// Version 1 of the store has a command without its working directory, which is known only without --state.
std::string get_resume_command(const RunnerConfig& config, const StateDirectory& state_directory) {
  if (config.resume_command.empty() || config.resume_command.starts_with("cd ")) return config.resume_command;
  const bool has_state_option = config.resume_command.contains(" --state=");
  if (has_state_option || state_directory.get_root().filename() == "stdin.cuwarden")
    return "(the command that started this batch)";
  return std::format("cd {} && {}", quote_for_shell(state_directory.get_root().parent_path().string()),
                     config.resume_command);
}

std::string format_next_step(const BatchStatus& status, const StateDirectory& state_directory) {
  const std::string resume_command = escape_control_characters(get_resume_command(status.config, state_directory));
  if (status.has_runner || resume_command.empty()) return "";
  if (!status.suspect_jobs.empty()) return std::format("Next: {} --rerun suspect\n", resume_command);
  if (status.count_jobs(JobState::queued) + status.count_jobs(JobState::running) > 0) {
    return std::format("No runner is active. Next: {}\n", resume_command);
  }
  if (!status.bugs.empty() || !status.failures.empty())
    return std::format("After a fix: {} --rerun failed\n", resume_command);
  return "";
}

}  // namespace

std::vector<std::string> format_overview_lines(const BatchStatus& status) {
  std::vector<std::string> lines = {format_headline(status)};
  std::set<JobId> listed_jobs;
  for (const GpuStatus& gpu : status.config.gpus) {
    const std::string label = std::format("  {}  ", escape_control_characters(gpu.label));
    const size_t previous_line_count = lines.size();
    for (const JobAssignment& assignment : status.running_jobs) {
      if (!std::ranges::contains(split_list(assignment.attempt.gpus), gpu.id)) continue;
      lines.push_back(label + format_running_job(assignment, status));
      listed_jobs.insert(assignment.attempt.job_id);
    }
    if (!gpu.detail.empty()) {
      lines.push_back(std::format("{}{}: {}\n", label, escape_control_characters(gpu.state),
                                  escape_control_characters(gpu.detail)));
    } else if (lines.size() == previous_line_count && status.has_runner) {
      lines.push_back(label + escape_control_characters(gpu.state) + '\n');
    }
  }
  for (const JobAssignment& assignment : status.running_jobs) {
    if (!listed_jobs.contains(assignment.attempt.job_id) && lines.size() < kMaxOverviewLines)
      lines.push_back("  " + format_running_job(assignment, status));
  }
  return lines;
}

std::string format_status_text(const BatchStatus& status, const StateDirectory& state_directory) {
  std::string text;
  for (const std::string& line : format_overview_lines(status)) text += line;
  if (!status.bugs.empty())
    text += format_bugs_heading(status) + '\n' + format_failure_groups(status.bugs, state_directory);
  if (!status.failures.empty()) {
    text += format_quantity(status.count_jobs(JobState::failed), "failure") + " with no GPU fault\n";
    text += format_failure_groups(status.failures, state_directory);
  }
  if (!status.suspect_jobs.empty())
    text += std::format("Suspect, as their GPU did not pass its next test: {}\n", format_job_ids(status.suspect_jobs));
  if (status.unconfirmed_count > 0) {
    text += std::format("No GPU test has confirmed {} yet.\n", format_quantity(status.unconfirmed_count, "result"));
  }
  return text + format_next_step(status, state_directory);
}

std::string format_job_result(const Attempt& attempt, std::string_view command) {
  std::string text = std::format("job {} {}", attempt.job_id, to_string(attempt.state));
  if (attempt.duration_seconds > 0) text += " after " + format_seconds(attempt.duration_seconds);
  if (attempt.is_suspect && is_finished(attempt.state)) text += ", suspect";
  text += ": " + escape_control_characters(mask_secrets(strip_setup_lines(command)));
  return is_failure(attempt.state) ? std::format("{} ({})\n", text, format_failure_cause(attempt)) : text + '\n';
}

}  // namespace cuwarden::batch
