// Inspects a supervised job from another process.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace cuwarden::supervise {

struct RunningJob {
  pid_t owner_pid = 0;  // the pid that identifies the job to the user
  pid_t supervisor_pid = 0;
  fs::path session_directory;
  std::vector<std::string> command;
};

// Returns the job that contains process `pid`, or without `pid` all jobs visible to this user. Throws if there is none.
std::vector<RunningJob> find_jobs(std::optional<pid_t> pid);

// Returns a report of the job's current state, without affecting the job.
std::string inspect_job(const RunningJob& job);

// Requests that the job's monitor treat it as hung, and returns the report.
std::string dump_and_terminate_job(const RunningJob& job);

}  // namespace cuwarden::supervise
