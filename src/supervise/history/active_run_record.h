// Shared memory is lost if the machine freezes, so a run that uses CUDA also keeps a small record on disk. The record
// is locked for its supervisor's lifetime, so an unlocked one belongs to a run that never finished.
#pragma once

#include <future>

#include "supervise/history/run_history.h"

namespace cuwarden::supervise {

class ActiveRunRecord {
 public:
  ActiveRunRecord();
  ActiveRunRecord(const ActiveRunRecord&) = delete;
  ~ActiveRunRecord();

  // Flushes asynchronously, so that a busy disk cannot delay a report.
  void append_run(RunRecord run);

 private:
  fs::path path_;
  Fd file_;
  std::future<void> pending_flush_;
};

// Converts each unlocked record into an incident and a line of the run history. An error is printed, not thrown.
void archive_unfinished_runs();

}  // namespace cuwarden::supervise
