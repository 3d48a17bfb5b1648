// A fake of PyTorch's libc10_cuda.so, with the names and the TraceEntry layout of 2.11. It has only what the agent
// uses to detect freed tensors, and does not validate the behavior of the real library.
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace c10::CachingDeviceAllocator {

struct TraceEntry {
  int action;
  int8_t device;
  size_t address;
  std::shared_ptr<void> context;
  void* stream;
  size_t size;
  std::pair<unsigned long long, unsigned long long> pool_id;
};

}  // namespace c10::CachingDeviceAllocator

// NOLINTBEGIN(readability-identifier-naming)
namespace c10::cuda::CUDACachingAllocator {
namespace Native {

class NativeCachingAllocator {
 public:
  using Tracker = std::function<void(const CachingDeviceAllocator::TraceEntry&)>;

  virtual ~NativeCachingAllocator() = default;
  virtual bool initialized() { return true; }
  virtual void snapshot(std::pair<unsigned long long, unsigned long long> /*pool_id*/, bool /*include_traces*/) {}
  virtual void attachAllocatorTraceTracker(Tracker tracker) { trackers.push_back(std::move(tracker)); }

  std::vector<Tracker> trackers;
};

}  // namespace Native

[[gnu::visibility("default")]] Native::NativeCachingAllocator* allocator = new Native::NativeCachingAllocator;

}  // namespace c10::cuda::CUDACachingAllocator
// NOLINTEND(readability-identifier-naming)

// `action` is 0 for an allocation and 1 for a free. `pool` is 0 for the default pool.
extern "C" [[gnu::visibility("default")]] void emit_trace_entry(int action, size_t address, size_t size, int pool) {
  for (const auto& tracker : c10::cuda::CUDACachingAllocator::allocator->trackers) {
    tracker({.action = action, .address = address, .size = size, .pool_id = {pool, 0}});
  }
}
