// A supervisor writes only to standard error, and a write error there must not stop the job.
#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace cuwarden::supervise {

// `text` must already be safe for a terminal.
void print_to_stderr(std::string_view text);

// Prints one line, prefixed with "cuwarden: ". Escapes control characters, so `line` may hold untrusted text.
void log_message(std::string_view line);

// Runs an optional step. If it throws, logs "`error_prefix`: the exception's message" and returns false.
template <class Step>
bool run_best_effort(std::string_view error_prefix, const Step& step) {
  try {
    step();
    return true;
  } catch (const std::exception& error) {
    log_message(std::string(error_prefix) + ": " + error.what());
    return false;
  }
}

}  // namespace cuwarden::supervise
