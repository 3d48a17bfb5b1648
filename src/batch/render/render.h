// A batch's status as text and as JSON. Every text ends with a newline, and is safe for a terminal.
#pragma once

#include <string>
#include <vector>

#include "batch/store/status.h"

namespace cuwarden::batch {

inline constexpr int kStatusSchema = 1;

// Returns the counts and remaining time, and then each GPU's activity.
std::vector<std::string> format_overview_lines(const BatchStatus& status);

// The overview, the failures by cause and the next command.
std::string format_status_text(const BatchStatus& status, const StateDirectory& state_directory);

// "job 17 crashed after 3.2 s: ./train 4 (out-of-bounds write in kernel blur)"
std::string format_job_result(const Attempt& attempt, std::string_view command);

// Also lists `jobs`, unless it is null.
std::string format_status_json(BatchSnapshot& snapshot, const StateDirectory& state_directory,
                               const std::vector<JobId>* jobs);

}  // namespace cuwarden::batch
