// GPU recovery: collects the system status, plans steps and executes them.
#pragma once

#include <chrono>
#include <functional>
#include <string_view>

namespace cuwarden::recover {

// The actions that the user has allowed. CUWARDEN_NO_RECOVERY=1 overrides all of them.
struct RecoveryOptions {
  bool execute = false;            // --yes
  bool allow_other_users = false;  // --end-others: terminate other users' processes and stop services
  bool allow_other_gpus = false;   // --all-gpus: allow steps that interrupt the other GPUs
  std::chrono::nanoseconds timeout = std::chrono::seconds(90);  // for each command and each driver query
};

enum class Outcome { healthy, recovered, unknown, faulty };  // in order of severity

using Printer = std::function<void(std::string_view line)>;

// `id` is as for gpu::find_gpu(). If it is empty, recovers each unhealthy GPU in turn, or every GPU if all are healthy.
// Destroy any XidMonitor first, because it keeps the GPU open.
Outcome recover_gpu(std::string_view id, const RecoveryOptions& options, const Printer& print);

}  // namespace cuwarden::recover
