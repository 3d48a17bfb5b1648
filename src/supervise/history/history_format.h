// Renders the run history.
#pragma once

#include <ctime>

#include "supervise/history/run_history.h"

namespace cuwarden::supervise {

std::string format_time(time_t time, const char* format, tm* (*to_calendar_time)(const time_t*, tm*) = localtime_r);

// The output of `cuwarden history`.
std::string format_history_text(const std::vector<RunRecord>& runs);
std::string format_history_json(const std::vector<RunRecord>& runs);

}  // namespace cuwarden::supervise
