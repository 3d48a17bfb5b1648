// Any step of a snapshot can fail. It then throws, and destructors release the memory and the lock.
#pragma once

#include <exception>

#include "agent/runtime/driver_api.h"
#include "trace/records.h"

namespace cuwarden::agent {

using trace::SkipReason;

struct SnapshotError : std::exception {
  explicit SnapshotError(SkipReason reason) : reason(reason) {}

  SkipReason reason;
};

inline void throw_if(bool condition, SkipReason reason) {
  if (condition) throw SnapshotError(reason);
}

inline void check_cuda_result(CUresult result) {
  throw_if(result == CUDA_ERROR_OUT_OF_MEMORY, SkipReason::insufficient_memory);
  throw_if(result != CUDA_SUCCESS, SkipReason::driver_error);
}

}  // namespace cuwarden::agent
