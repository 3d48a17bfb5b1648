// How a job ended, and the exit status that cuwarden derives from that.
#pragma once

#include <string>
#include <vector>

#include "base/enum_names.h"
#include "base/files.h"
#include "base/json.h"

namespace cuwarden::supervise {

inline constexpr int kExitUnreportedFault = 70;
inline constexpr int kExitHang = 124;
inline constexpr int kExitInternalError = 125;
inline constexpr int kExitCannotExecute = 126;
inline constexpr int kExitNotFound = 127;

enum class ExitReason {
  exited,       // with any status or signal, and without a GPU fault
  fault,        // a GPU fault, whether or not the program handled it
  hang,         // terminated by --hang-timeout or `inspect --dump`
  interrupted,  // an external signal requested its termination
  not_started,  // command not found, quarantined GPU, or internal error
  unfinished,   // lost together with its supervisor; never returned by run_job()
};

struct Outcome {
  ExitReason exit_reason = ExitReason::not_started;
  int status = kExitInternalError;  // of `run`; 128 + `signal` if terminated by a signal
  int signal = 0;
  int attempt_count = 1;
  std::vector<std::string> gpus;  // the UUIDs that the job used
  // Of the first finding, if there is one.
  std::string kind;
  std::string summary;
  std::string fingerprint;
  fs::path incident_directory;

  bool operator==(const Outcome&) const = default;
};

// The inputs that determine a job's exit reason and exit status.
struct ExitConditions {
  int wait_status = 0;
  bool is_exit_known = true;  // false if the process is not a child of the monitor
  bool faulted = false;
  bool hung = false;
  bool has_error_finding = false;         // any finding of severity `error`
  bool terminated_by_supervisor = false;  // if so, `wait_status` is not the program's own
  bool interrupted = false;
  bool kill_requested = false;  // by three Ctrl+C
};

Outcome compute_outcome(const ExitConditions& conditions);

inline bool is_retryable(const Outcome& outcome) {
  return outcome.exit_reason == ExitReason::fault || outcome.exit_reason == ExitReason::hang;
}

inline constexpr auto kExitReasonNames = std::to_array<EnumName<ExitReason>>({
    {ExitReason::exited, "exited"},
    {ExitReason::fault, "fault"},
    {ExitReason::hang, "hang"},
    {ExitReason::interrupted, "interrupted"},
    {ExitReason::not_started, "not-started"},
    {ExitReason::unfinished, "unfinished"},
});
inline std::string_view to_string(ExitReason exit_reason) { return get_enum_name(kExitReasonNames, exit_reason); }

// The keys of an outcome, which a line of the run history also has. read_outcome() throws FormatError.
Json write_outcome(const Outcome& outcome);
Outcome read_outcome(const Json& json);

// Exits like the program: by `outcome.signal` if it is set, else with `outcome.status`.
[[noreturn]] void exit_with_outcome(const Outcome& outcome);

// One line of JSON, to pass an outcome to another process. parse_outcome() throws FormatError on other input.
std::string to_json_line(const Outcome& outcome);
Outcome parse_outcome(std::string_view line);

}  // namespace cuwarden::supervise
