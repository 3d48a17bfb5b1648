// A job and the results of its attempts.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/enum_names.h"

namespace cuwarden::batch {

// Starts at 1, in the order in which the lines were first read. Editing the job file never renumbers a job.
using JobId = uint32_t;

// The GPUs that a line requests.
struct GpuRequest {
  int count = 1;
  std::string named_gpus;  // comma-separated IDs as typed; empty for any GPUs

  auto operator<=>(const GpuRequest&) const = default;
};

// The values index BatchStatus::counts, and order failure groups of equal size.
enum class JobState { queued = 0, running = 1, succeeded = 2, failed = 3, crashed = 4, hung = 5, cancelled = 6 };

inline constexpr auto kJobStateNames = std::to_array<EnumName<JobState>>({
    {JobState::queued, "queued"},
    {JobState::running, "running"},
    {JobState::succeeded, "succeeded"},
    {JobState::failed, "failed"},
    {JobState::crashed, "crashed"},
    {JobState::hung, "hung"},
    {JobState::cancelled, "cancelled"},
});
inline std::string_view to_string(JobState state) { return get_enum_name(kJobStateNames, state); }

inline bool is_finished(JobState state) { return state != JobState::queued && state != JobState::running; }
inline bool is_incident(JobState state) { return state == JobState::crashed || state == JobState::hung; }
inline bool is_failure(JobState state) { return state == JobState::failed || is_incident(state); }

// One execution of a job. An interrupted attempt ends as `queued`.
struct Attempt {
  JobId job_id = 0;
  int number = 0;  // 0 before the first attempt
  JobState state = JobState::queued;
  int exit_status = 0;
  double start_time = 0;  // Unix time
  double duration_seconds = 0;
  std::string gpus;              // comma-separated UUIDs: those assigned, and in a result those that the job used
  std::string unconfirmed_gpus;  // the subset of `gpus` that has not passed a test since
  bool is_suspect = false;       // one of `gpus` failed its next test
  int requeue_count = 0;         // how often a suspect crash or hang requeued the job
  std::string node;              // under Slurm
  std::string summary;           // of the first finding, or the reason why the job has no result
  std::string fingerprint;
  std::string incident_path;
  std::string finding_kind;
  std::string host_error;  // an error of the machine that would affect any job; not in the store

  bool operator==(const Attempt&) const = default;
};

// Turns a success into a failure whose summary is `sync_error`, the error from flushing the job's files.
void fail_unsynced_attempt(Attempt& attempt, const std::string& sync_error);

struct Job {
  int line_number = 0;  // 0 once the line is removed from the file
  GpuRequest request;
  Attempt attempt;  // the latest
};

// The status of a GPU or a Slurm node in this batch.
struct GpuStatus {
  std::string id;
  std::string label;
  std::string state;  // "ready", "quarantined"
  std::string detail;

  bool operator==(const GpuStatus&) const = default;
};

// The input and resources of the latest runner.
struct RunnerConfig {
  std::string job_file;        // the job file, as typed
  std::string resume_command;  // the command line that resumes the batch
  int slot_count = 0;          // how many jobs can run at once; 0 if unknown
  std::vector<GpuStatus> gpus;

  bool operator==(const RunnerConfig&) const = default;
};

// Conversions for the comma-separated lists above.
std::vector<std::string> split_list(std::string_view list);
std::string join_list(const std::vector<std::string>& items);
// Returns the items of `list` that are not in `excluded`.
std::vector<std::string> subtract_list(std::string_view list, std::string_view excluded);

double get_unix_time();

}  // namespace cuwarden::batch
