#include "agent/record/tensor_events.h"

#include <dlfcn.h>

#include <algorithm>
#include <functional>
#include <mutex>
#include <string>

#include "agent/record/vtable.h"

namespace cuwarden::agent {
namespace {

// Sets `function` to the first of the mangled `methods` that is a virtual function of the native allocator.
template <class Function>
bool find_method(void* allocator, Function& function, std::initializer_list<std::string_view> methods) {
  return std::ranges::any_of(methods, [&](std::string_view method) {
    const std::string symbol =
        "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator" + std::string(method);
    const Override lookup{symbol, static_cast<void*>(&function), nullptr};
    return build_overridden_vtable(allocator, std::span(&lookup, 1)) != nullptr;
  });
}

}  // namespace

void* find_pytorch_allocator() {
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  const auto* allocator = static_cast<void* const*>(
      library != nullptr ? dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE") : nullptr);
  dlerror();
  return allocator != nullptr ? *allocator : nullptr;
}

bool attach_tensor_listener(void* allocator, void (*listener)(const TensorEvent&)) {
  // The methods cannot be found again once a tool has replaced the allocator's virtual table.
  static std::mutex mutex;
  static bool (*is_initialized)(void*) = nullptr;
  static void (*attach)(void*, std::function<void(const TensorEvent&)>) = nullptr;
  if (allocator == nullptr) return false;
  void* snapshot_of_pool = nullptr;  // came with TensorEvent::pool_id
  std::unique_lock lock(mutex);
  const bool is_supported =
      attach != nullptr ||
      (find_method(allocator, is_initialized, {"11initializedEv"}) &&
       find_method(allocator, snapshot_of_pool, {"8snapshotESt4pairIyyEb", "8snapshotESt4pairIyyE"}) &&
       find_method(allocator, attach,
                   {"27attachAllocatorTraceTrackerESt8functionIFvRKNS_22CachingDeviceAllocator10TraceEntryEEE",
                    "27attachAllocatorTraceTrackerESt8functionIFvRKNS1_10TraceEntryEEE"}));
  lock.unlock();
  if (!is_supported || !is_initialized(allocator)) return false;
  attach(allocator, listener);
  return true;
}

}  // namespace cuwarden::agent
