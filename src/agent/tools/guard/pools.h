// The stream-ordered pools whose buffers the guard serves. The driver never sees those buffers, so their share of each
// pool's statistics is kept here. The caller holds the guard's lock.
#pragma once

#include "agent/runtime/agent_state.h"
#include "agent/runtime/driver_api.h"

namespace cuwarden::agent::guard {

// When the program last finished a wait, at which the driver shrinks a pool to its release threshold.
inline std::atomic<uint64_t> last_wait_time = 0;

// Sizes are in bytes.
struct Pool {
  void add_buffer(uint64_t size);
  void remove_buffer(uint64_t size, uint64_t time);
  void trim_reserved_bytes(uint64_t size) { reserved = std::max(used, std::min(reserved, size)); }

  // Adds the guarded buffers to `driver_value`, the driver's value of a 64-bit `attribute`.
  uint64_t add_to_attribute(CUmemPool_attribute attribute, uint64_t driver_value);
  void set_attribute(CUmemPool_attribute attribute, uint64_t value);

  CUmemoryPool handle = nullptr;
  CUdevice device = 0;
  bool is_plain = false;  // not shared, capped or on the host, which the guard cannot emulate
  uint64_t release_threshold = 0;
  uint64_t used = 0;
  uint64_t used_high = 0;
  uint64_t reserved = 0;
  uint64_t reserved_high = 0;
  uint64_t last_free_time = 0;

 private:
  void apply_release_threshold();
};

// Creates the entry if there is none. Entries are never destroyed.
Pool& find_pool(CUmemoryPool handle);

// The most freed memory that a pool of `device` may keep across a wait.
uint64_t get_release_threshold(CUdevice device);

// Set for a framework whose own cache has been replaced with a pool.
inline std::atomic<bool> pools_keep_freed_memory = false;

}  // namespace cuwarden::agent::guard
