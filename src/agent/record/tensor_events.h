// Observes PyTorch's caching allocator through its trace tracker.
#pragma once

#include <array>
#include <cstdint>

namespace cuwarden::agent {

// The leading members of c10's TraceEntry, which are the same in PyTorch 2.8 to 2.16.
struct TensorEvent {
  enum Action : int { kAllocation, kFreeRequest };

  Action action;
  int8_t device;
  uint64_t address;
  std::array<void*, 2> context;
  void* stream;
  uint64_t size;
  std::array<uint64_t, 2> pool_id;  // {0, 0} is the default pool

  bool is_in_private_pool() const { return pool_id != decltype(pool_id){}; }
};

// The caching allocator, or null if PyTorch is not loaded. A failed search takes tens of microseconds.
void* find_pytorch_allocator();

// From now on, the allocator calls `listener` under its lock. Returns false if it is null, not yet initialized, or of
// an unsupported kind or version.
bool attach_tensor_listener(void* allocator, void (*listener)(const TensorEvent&));

}  // namespace cuwarden::agent
