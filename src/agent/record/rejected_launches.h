// Launches that the driver rejected. For each kernel, the trace keeps the first that the program has not
// retried.
#pragma once

#include "agent/runtime/api_call.h"
#include "agent/runtime/arguments.h"

namespace cuwarden::agent {

// `error` is not sticky.
[[gnu::cold]] void record_rejected_launch(const Call& call, const Kernel& kernel, const trace::Operation& launch,
                                          Arguments arguments, CUresult error);

inline bool has_unretried_launch(const Kernel& kernel) {
  return std::atomic_ref(kernel.counts->unretried_launch.error).load(std::memory_order_relaxed) != 0;
}

// Clears the kernel's rejected launch if `launch`, which the driver accepted, is a retry of it.
[[gnu::cold]] void clear_rejection_if_retried(const Kernel& kernel, const trace::Operation& launch,
                                              Arguments arguments);

}  // namespace cuwarden::agent
