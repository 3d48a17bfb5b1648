#pragma once

#include "batch/job_file/parser.h"

namespace cuwarden::batch {

inline std::vector<std::string> parse_commands(std::string_view text) {
  std::vector<std::string> job_commands;
  for (const JobLine& job : parse_job_file(text)) job_commands.push_back(job.command);
  return job_commands;
}

}  // namespace cuwarden::batch
