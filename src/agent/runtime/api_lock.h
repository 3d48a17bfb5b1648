// A fair reader-writer lock over CUDA calls, with which a tool blocks other threads' calls while it takes a snapshot or
// moves buffers. Calls take the shared lock only if `is_api_lock_always_used` is set or an ApiLockRequest exists.
#pragma once

#include "agent/runtime/agent_state.h"

namespace cuwarden::agent {

// Makes every call take the shared lock. A tool that often takes the exclusive lock sets it in Tool::configure().
inline constinit bool is_api_lock_always_used = false;

inline std::atomic<int> api_lock_request_count = 0;

// Lasts as long as a hooked call.
class SharedApiLock {
 public:
  SharedApiLock() {
    if (is_held_) [[unlikely]] {
      acquire_lock();
    }
  }
  SharedApiLock(const SharedApiLock&) = delete;
  ~SharedApiLock() {
    if (is_held_) [[unlikely]] {
      release_lock();
    }
  }

  // Call after the thread's slot shows that it is in the driver. An ApiLockRequest then sees the slot, or this call
  // sees the request.
  void acquire_lock_if_requested() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (api_lock_request_count.load(std::memory_order_acquire) != 0 && !is_held_) [[unlikely]] {
      acquire_from_driver_state();
      is_held_ = true;
    }
  }

 private:
  [[gnu::cold]] static void acquire_from_driver_state();
  static void acquire_lock();
  static void release_lock();

  bool is_held_ = is_api_lock_always_used;
};

// For a thread that holds the shared lock: no new call begins during this object's lifetime.
class ExclusiveApiLock {
 public:
  ExclusiveApiLock();
  ExclusiveApiLock(const ExclusiveApiLock&) = delete;
  ~ExclusiveApiLock();

  // Whether calls that began earlier have yet to return.
  static bool has_shared_holders();

  static bool is_held_by_this_thread();
};

// Makes calls take the shared lock during its lifetime, so that ExclusiveApiLock works without
// `is_api_lock_always_used`.
class ApiLockRequest {
 public:
  ApiLockRequest();
  ApiLockRequest(const ApiLockRequest&) = delete;
  ~ApiLockRequest() { --api_lock_request_count; }

  // Whether another thread is in a call that may have begun before the request, and so holds no shared lock.
  static bool has_uncounted_calls();
};

}  // namespace cuwarden::agent
