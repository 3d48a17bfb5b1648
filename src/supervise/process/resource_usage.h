// Measures what a set of processes writes and computes, as evidence that it is making progress.
#pragma once

#include <map>
#include <optional>

#include "supervise/process/process_list.h"

namespace cuwarden::supervise {

// Bytes that the process and its reaped children passed to write(), plus those of the file pages that they dirtied,
// which covers mapped files. Returns 0 if /proc/PID/io is unreadable.
uint64_t read_written_bytes(pid_t pid);

// CPU time of all threads. Returns 0 if the process has exited.
uint64_t read_cpu_time_ns(pid_t pid);

// Returns true if a thread is in fsync() or a similar call, during which no write counter advances.
bool is_syncing_files(pid_t pid);

// Tracks a cumulative per-process counter over a changing set of processes.
class UsageCounter {
 public:
  explicit UsageCounter(uint64_t (*read_counter)(pid_t)) : read_counter_(read_counter) {}

  // Returns the total increase since the previous call, or 0 on the first call.
  uint64_t sample_increase(const std::vector<Process>& processes);

 private:
  uint64_t (*read_counter_)(pid_t);
  std::optional<std::map<pid_t, uint64_t>> previous_values_;
};

}  // namespace cuwarden::supervise
