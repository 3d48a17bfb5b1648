// A run has three processes besides the job:
//
//   signal proxy   The process that the caller started. Forwards signals, stops and the exit status.
//     detector     Distinguishes a signal sent to the process group from one sent to the proxy alone.
//     supervisor   The program's parent, and the subreaper of its tree. Monitors, reports and cleans up.
//
// The supervisor has its own session, so it survives a SIGKILL to the proxy or its group, and then kills the job. It
// does all the parsing, so after a crash there the proxy still forwards signals and the exit status.
//
// The proxy and the supervisor share a SharedJobState, and notify each other of a change with SIGCHLD.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

namespace cuwarden::supervise {

struct SharedJobState {
  static constexpr int kRunning = -1;

  // Written by the supervisor.
  std::atomic<pid_t> program_pid = 0;
  std::atomic<int> wait_status = kRunning;
  std::atomic<int> stop_signal = 0;  // nonzero while the program is stopped
  std::atomic<unsigned> stop_count = 0;
  std::atomic<bool> faulted = false;
  std::atomic<bool> has_no_children = false;  // the job left no process running
  std::atomic<bool> finished = false;         // `outcome_json` is valid

  // Written by the proxy.
  std::atomic<bool> interrupted = false;
  std::atomic<bool> kill_requested = false;  // as after three Ctrl+C
  std::atomic<bool> proxy_crashed = false;
  // The termination signals that each recipient has received, as masks of get_signal_bit().
  std::atomic<uint64_t> program_signals = 0;
  std::atomic<uint64_t> proxy_group_signals = 0;
  std::atomic<uint64_t> program_group_signals = 0;  // if the program leads a process group

  // Set by the supervisor. The proxy clears it once the masks include every signal that it has received.
  std::atomic<bool> signal_masks_requested = false;

  std::array<char, 1 << 16> outcome_json;  // to_json_line()

  bool is_program_running() const { return program_pid != 0 && wait_status == kRunning; }
};

// Allocates the state in memory that is shared with forked children.
std::shared_ptr<SharedJobState> create_shared_job_state();

}  // namespace cuwarden::supervise
