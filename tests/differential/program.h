// The CUDA resources and the state that the test's threads share.
#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <source_location>

#include "checker.h"

namespace cuwarden::differential {

inline constexpr uint32_t kMaxPosition = 1 << 21;
inline constexpr size_t kEventCount = 12;

struct Event {
  CUevent handle = nullptr;
  Clock clock{};
  uint64_t record_count = 0;
};

// Prints `result` and exits with 2, unless it is CUDA_SUCCESS.
void require_success(CUresult result, std::source_location caller = std::source_location::current());

// Work is queued under `mutex`, so that the model has the driver's order; waits are made without it.
struct Program {
  Program();

  CUcontext context = nullptr;
  CUfunction kernel = nullptr;  // step(destination, source, nanoseconds, value)
  CUdeviceptr positions = 0;    // element N holds N
  CUdeviceptr scratch = 0;
  std::array<CUstream, kStreamCount> streams{};
  CUstream capture_stream = nullptr;
  static inline Words* words = nullptr;

  std::shared_mutex capture_mutex;  // a call that concerns the whole context would invalidate a capture
  std::mutex mutex;                 // guards the remaining members
  std::optional<Checker> checker;
  std::array<Event, kEventCount> events;
  std::array<CUgraphExec, kStreamCount> executables{};
  std::atomic<uint64_t> call_count = 0;
  std::atomic<bool> has_error = false;
};

}  // namespace cuwarden::differential
