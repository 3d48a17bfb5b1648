// Computes from a process's progress markers how long it has made no progress. Reads no clock and no file.
#pragma once

#include <map>
#include <optional>

#include "supervise/process/clock.h"
#include "trace/reader.h"

namespace cuwarden::supervise {

struct Stall {
  Time start_time;
  trace::Id stream = 0;  // 0 if a host thread is blocked in the driver while the GPU is idle
};

class StallDetector {
 public:
  // Returns nullopt for a process that has no work on a GPU and no thread in the driver.
  std::optional<Stall> find_oldest_stall(const trace::Status& status);

  // Excludes the time before `now` from all stalls, because the process was stopped.
  void reset_baseline(Time now) { baseline_ = now; }

 private:
  // A stream may be waiting for an event on another, but only for work that was queued before its own.
  struct StreamWait {
    uint64_t completed = 0;
    uint64_t max_blocking_sequence = 0;  // the blocked operation was queued no later than this
    Time dependency_progress_time{};     // when earlier work last made progress
  };

  Time compute_stall_start(const trace::Stream& stream, const std::vector<trace::Stream>& all_streams);

  std::map<trace::Id, StreamWait> waits_;
  std::vector<trace::Stream> previous_streams_;
  Time baseline_{};
};

// The operation at which a stream is stalled.
struct StalledOperation {
  std::string kernel;             // mangled; else the last one launched
  bool is_host_function = false;  // the program's own host code, which is not a hang
  bool is_unlocked = false;       // the driver has confirmed that no checkpoint lock explains the stall
};

StalledOperation find_stalled_operation(const trace::Snapshot& snapshot, trace::Id stream);

}  // namespace cuwarden::supervise
