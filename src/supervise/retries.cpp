#include "supervise/retries.h"

#include <format>
#include <map>

#include "supervise/monitor/output_directory.h"
#include "supervise/preflight.h"
#include "supervise/process/log.h"
#include "supervise/sanitizer_validation.h"

namespace cuwarden::supervise {

Outcome run_with_retries(Options options, const RunAttempt& run_attempt) {
  Outcome outcome;
  std::optional<OutputDirectory> output_directory;
  try {
    options.output_directory = output_directory.emplace(options.output_directory).get_path();
    if (!options.gpu.empty()) select_gpu(options.gpu);
    std::map<std::string, int> fingerprint_counts;
    for (int retry_index = 0;; ++retry_index) {
      check_gpu_health(options);
      if (retry_index == 0) validate_sanitizer(options);
      const AttemptResult result = run_attempt(options, retry_index);
      outcome = result.outcome;
      outcome.attempt_count = retry_index + 1;
      if (!is_retryable(outcome) || result.interrupted || options.retries == 0) break;
      if (const int failure_count = ++fingerprint_counts[outcome.fingerprint];
          failure_count > 1 && !outcome.fingerprint.empty()) {
        log_message(
            std::format("the same failure ({}) has now occurred in {} attempts, which indicates a bug in the program",
                        outcome.fingerprint, failure_count));
      }
      if (retry_index == options.retries) break;
      log_message(std::format("retrying: attempt {} of {}", retry_index + 2, options.retries + 1));
    }
  } catch (const std::exception& error) {
    log_message(error.what());
  }
  if (outcome.exit_reason == ExitReason::not_started && outcome.attempt_count == 1) {
    write_report_json(options.output_directory, {.command = options.command, .exit_code = outcome.status});
  }
  if (output_directory && (outcome.status != 0 || !outcome.kind.empty())) output_directory->report_path();
  return outcome;
}

}  // namespace cuwarden::supervise
