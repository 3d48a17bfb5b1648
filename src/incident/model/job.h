// What the supervisor knows in addition to the traces and dumps. Every member's default value means unknown.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/suppression.h"
#include "trace/snapshot.h"

namespace cuwarden::incident {

// Incidents store the values.
enum class Trigger {
  ended = 0,       // the job exited, normally or after a fault
  fault = 1,       // a fault has just occurred, and the job is still running
  stall = 2,       // no progress within the stall timeout; the job continues
  hang = 3,        // the job is being terminated as hung
  inspect = 4,     // `cuwarden inspect` requested it
  unfinished = 5,  // the job and its supervisor disappeared, as in a system freeze
};

struct ExitStatus {
  int code = 0;
  int signal = 0;

  bool is_failure() const { return code != 0 || signal != 0; }
};

// A process of the job. One with a trace need not be listed.
struct JobProcess {
  int pid = 0;
  std::string name;
  std::optional<int> rank;
  std::optional<ExitStatus> exit;
  uint64_t exit_time = 0;                 // as in a trace: CLOCK_MONOTONIC nanoseconds
  bool terminated_by_supervisor = false;  // so `exit` does not reflect the program
  bool untraced = false;                  // it used CUDA without the agent

  // The current stacks of its threads, by thread id, and the modules that contain those addresses. collect_incident()
  // symbolizes them. Without them, a thread in the driver still has the stack recorded at the start of its call.
  std::map<uint32_t, trace::Stack> live_stacks;
  std::vector<trace::HostModule> modules;
};

// What --sanitize covered, in all of a job's processes.
struct SanitizerCoverage {
  trace::SanitizerCounters counters;
  std::map<std::string, trace::UncheckedReason> unchecked_kernels;  // by mangled name; the first few hundred
  trace::SanitizerChecks checks{.memory = true};  // the default is for incidents that do not store them
};

struct Job {
  Trigger trigger = Trigger::ended;
  std::vector<std::string> command;
  int64_t start_time = 0;  // Unix seconds
  std::chrono::nanoseconds elapsed{};
  std::optional<ExitStatus> exit;  // absent while it runs
  bool interrupted = false;        // an external signal terminated it, so it did not fail
  bool guarded = false;
  trace::VerificationCounters verified;        // by all of its processes
  std::chrono::nanoseconds stall_timeout{};    // how long a stream must make no progress to count as stalled
  std::optional<SanitizerCoverage> sanitizer;  // set under --sanitize
  std::vector<Suppression> suppressions;
  std::vector<JobProcess> processes;
  std::string last_kernel;  // for an unfinished run with no trace; mangled or not

  std::map<std::string, int> earlier_fingerprints;  // occurrence counts before this run
  std::vector<std::string> changes;  // since this command last succeeded, as phrases: "driver 570.86 to 580.95"
  std::vector<std::string> notes;    // additional sentences for the end of the report
  std::string working_directory;     // of `command`; set only if the report is likely to be read in another
};

}  // namespace cuwarden::incident
