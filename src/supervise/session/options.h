// The options of `cuwarden run`, `adopt` and each job of a batch.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "core/suppression.h"
#include "trace/session.h"

namespace cuwarden::supervise {

struct Options {
  std::vector<std::string> command;
  trace::Settings settings;
  std::vector<Suppression> suppressions;
  std::optional<std::chrono::nanoseconds> hang_timeout;
  std::chrono::nanoseconds stall_notice = std::chrono::minutes(2);
  std::chrono::nanoseconds kill_timeout = std::chrono::seconds(30);
  bool stop_on_fault = false;
  int retries = 0;
  std::string gpu;            // an index, UUID or PCI address; if empty, CUDA_VISIBLE_DEVICES is left as it is
  fs::path output_directory;  // if empty, incidents are saved in the state directory
  bool use_quarantined = false;
  bool test_gpus = true;        // before the start if needed, and after a fault or hang; off if the caller tests them
  bool record_history = true;   // for `cuwarden history` and the record of an unfinished run
  int event_fd = -1;            // if set, receives the events of supervise/monitor/report_events.h
  fs::path reported_directory;  // if set, the command that a report suggests first changes to it
};

}  // namespace cuwarden::supervise
