// Parses the job file: one shell command per line, and the setup lines that they share (setup_lines.h).
#pragma once

#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "batch/core/job.h"

namespace cuwarden::batch {

inline constexpr size_t kMaxJobFileBytes = size_t{256} << 20;
inline constexpr size_t kMaxJobs = 1'000'000;
inline constexpr size_t kMaxCommandBytes = (128 << 10) - 1;  // Linux's limit on one argument

struct JobLine {
  int line_number = 0;
  GpuRequest request;
  // The setup lines, each ending in a newline, and then the job's own line without its request. No NUL or CR.
  std::string command;
  bool inherits_request = false;  // from a setup line

  bool operator==(const JobLine&) const = default;
};

// Lines that could be setup lines, such as `source run.sh 1`, but that a batch already has as jobs. They are jobs' own
// lines, without GPU requests.
using EstablishedJobs = std::set<std::string, std::less<>>;

struct ParseOptions {
  // Called before a line is rejected for its syntax, so that no line that the shell accepts is rejected.
  std::function<bool(std::string_view)> is_valid_syntax;
  // If set, a last command with no line terminator is omitted, and this is called with its line number.
  std::function<void(int)> on_incomplete_line;
  // These remain jobs, whatever else the file contains.
  EstablishedJobs established_jobs;
};

// Throws std::invalid_argument, whose text names the line.
std::vector<JobLine> parse_job_file(std::string_view text, const ParseOptions& options = {});

// True if the own line of a JobLine::command could also be a setup line.
bool is_ambiguous_job(std::string_view command);

// Returns what follows "#!" on the first line of `text`, or an empty string.
std::string_view get_interpreter_line(std::string_view text);

// Returns the job's own line of a JobLine::command.
inline std::string_view strip_setup_lines(std::string_view command) { return command.substr(command.rfind('\n') + 1); }

}  // namespace cuwarden::batch
