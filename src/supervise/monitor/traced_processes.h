// Tracks the traces in a session directory as their processes start and exit.
#pragma once

#include <functional>
#include <map>

#include "incident/model/job.h"
#include "supervise/monitor/stall_detector.h"
#include "supervise/process/process_list.h"

namespace cuwarden::supervise {

inline constexpr Duration kDumpTimeout = 60s;

enum class FaultState {
  unreported,  // also if there is no fault
  deferred,    // unreported, because it belongs to a later incident window
  reported,    // in the current incident window
  closed,      // reported in an earlier incident window
};

struct TracedProcess {
  fs::path path;
  trace::Status status;
  incident::JobProcess job_process;
  std::optional<Process> process;  // absent if it had exited when its trace was found
  bool alive = true;
  FaultState fault_state = FaultState::unreported;
  uint64_t reported_diagnostic_count = 0;

  StallDetector stall_detector;
  std::optional<Stall> stall;
  std::optional<StalledOperation> stalled_operation;  // of `stall`; computed on demand
  std::optional<uint64_t> written_bytes;              // sampled only during a stall
  Time write_time{};                                  // when `written_bytes` last increased
  bool hung = false;                                  // it reached --hang-timeout, or its running kernel was dumped

  bool is_dumping() const { return alive && status.dump == trace::DumpState::writing; }
  bool has_unreported_fault() const { return status.fault_time != 0 && fault_state < FaultState::reported; }
  bool is_fault_deferred() const { return fault_state == FaultState::deferred; }
  bool is_fault_closed() const { return fault_state == FaultState::closed; }
  fs::path get_sibling_path(const char* suffix) const { return fs::path(path).replace_extension(suffix); }
};

class TracedProcesses {
 public:
  // An interval between two refreshes that exceeds `max_refresh_interval` means that this process was suspended, and
  // probably the job too, so stalls count from its end.
  explicit TracedProcesses(fs::path session_directory, Duration max_refresh_interval = 3s)
      : session_directory_(std::move(session_directory)), max_refresh_interval_(max_refresh_interval) {}

  // Rereads the header of each live trace, and calls `on_new` for each new trace.
  void refresh_statuses(const std::function<void(const TracedProcess&)>& on_new = {});

  // Returns when the last refresh began. Measure stalls against this, since this process may have been suspended since.
  Time get_refresh_time() const { return refresh_time_; }
  // Call after blocking intentionally, so that the interval does not count as a suspension.
  void restart_refresh_interval() { refresh_time_ = Clock::now(); }

  // Deletes the files of exited processes, since a shell loop may start millions. Retains the latest few, for the
  // report of a job that then fails, and any fault until its incident window is closed.
  void prune_exited_processes();

  // Returns a directory to collect an incident from. It excludes the faults of other incident windows, which would be
  // mistaken for this one's cause or effect.
  fs::path prepare_evidence_directory() const;

  // Totals over all processes so far, including pruned ones.
  trace::Coverage get_coverage() const;
  trace::VerificationCounters get_verification_counters() const { return get_coverage().verification_counters; }
  incident::SanitizerCoverage read_sanitizer_coverage() const;

  // Oldest first.
  auto begin() { return traces_.begin(); }
  auto end() { return traces_.end(); }
  auto begin() const { return traces_.begin(); }
  auto end() const { return traces_.end(); }
  bool empty() const { return traces_.empty(); }

 private:
  fs::path session_directory_;
  Duration max_refresh_interval_;
  std::vector<TracedProcess> traces_;
  trace::Coverage pruned_coverage_;
  std::map<std::string, trace::UncheckedReason> pruned_unchecked_kernels_;
  Time refresh_time_ = Clock::now();
};

// Call before sending a signal, which can truncate a dump. Returns once no dump is being written, after kDumpTimeout,
// or when `should_cancel` returns true.
void wait_for_dumps(
    const fs::path& session_directory, const std::function<bool()>& should_cancel = [] { return false; });

// "NVIDIA H100 (0000:3b:00)"
std::string format_device_label(const trace::Context& device);

// "3 GiB on NVIDIA H100 (0000:3b:00)", for each GPU on which a live process has a context.
std::string describe_gpu_usage(const TracedProcesses& traces);

}  // namespace cuwarden::supervise
