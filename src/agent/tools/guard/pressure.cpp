#include "agent/tools/guard/pressure.h"

#include <fcntl.h>
#include <unistd.h>

#include "agent/tools/guard/allocation_table.h"
#include "agent/tools/guard/waste_limit.h"
#include "agent/wait/synchronize.h"

namespace cuwarden::agent::guard {
namespace {

constexpr uint64_t kMonitorInterval = 50 * kMillisecond;
constexpr uint64_t kAgingInterval = kSecond;
constexpr uint64_t kIdleTimeout = 10 * kSecond;  // of a cached region; kAgingInterval on a GPU that is short of memory
constexpr uint64_t kDrainTimeout = 5 * kSecond;
constexpr uint64_t kRequestTimeout = 2 * kDrainTimeout;

std::atomic<int> own_request_count = 0;

// Returns the descriptor of the GPU's request file, or -1. It stays open, because closing it would release the lock.
int get_request_file(CUdevice device) {
  static auto& mutex = make_immortal<std::mutex>();
  static auto& files = make_immortal<std::map<CUdevice, int>>();
  const std::lock_guard lock(mutex);
  if (files.contains(device)) return files[device];
  std::array<char, 32> pci{};
  DRIVER(cuDeviceGetPCIBusId)(pci.data(), pci.size(), device);
  const std::string path = get_process().session + "reclaim-" + pci.data();
  return files[device] = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

void set_lock(int file, short type) {
  const struct flock lock{.l_type = type};
  fcntl(file, F_SETLK, &lock);
}

bool is_locked_by_others(int file) {
  struct flock lock{.l_type = F_WRLCK};
  return fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool wait_until(const auto& condition, uint64_t deadline) {
  for (; !condition(); sleep_for(200 * kMicrosecond)) {
    if (read_monotonic_clock() > deadline) return false;
  }
  return true;
}

bool wait_for_idle_context(Context& context, uint64_t deadline) {
  const ScopedContext current(context.handle);
  // Unlike a query of each stream, this covers destroyed streams and other threads' default ones. It invalidates a
  // capture.
  if (CUevent event = is_any_capture_open() ? nullptr : context.take_event()) {
    const bool is_recorded = DRIVER(cuCtxRecordEvent)(context.handle, event) == CUDA_SUCCESS;
    const bool is_idle =
        is_recorded && wait_until([&] { return DRIVER(cuEventQuery)(event) == CUDA_SUCCESS; }, deadline);
    context.return_event(event);
    if (is_recorded) return is_idle;
  }
  const auto is_idle = [](const Stream* stream) {
    return stream->is_idle() || (stream->is_reachable() && !is_capturing(stream->handle) &&
                                 DRIVER(cuStreamQuery)(stream->handle) == CUDA_SUCCESS);
  };
  return !context.has_untracked_streams &&
         wait_until([&] { return std::ranges::all_of(list_streams(context), is_idle); }, deadline);
}

// Calls `visit(heap)` for each open heap on `device`, under the guard's lock and with its context current.
void for_each_heap_on(CUdevice device, const auto& visit) {
  const std::lock_guard lock(get_allocation_table().mutex);
  const ScopedRelaxedCaptureMode relaxed;
  for (const auto& [context, heap] : get_allocation_table().heaps) {
    if (context->device != device || heap->closing || !context->usable || !is_context_healthy(*context)) continue;
    const ScopedContext current(context->handle);
    visit(*heap);
  }
}

uint64_t get_movable_waste(CUdevice device) {
  uint64_t bytes = 0;
  for_each_heap_on(device, [&](Heap& heap) { bytes += heap.get_movable_waste(); });
  return bytes;
}

// Moves buffers until `target_bytes` of `device` are free. No kernel may run meanwhile, so other threads' calls are
// blocked and every context must become idle first. `api_lock` is the calling thread's. Returns whether any buffer
// moved.
bool move_buffers_to_host(SharedApiLock& api_lock, CUdevice device, uint64_t target_bytes) {
  if (ExclusiveApiLock::is_held_by_this_thread() || get_movable_waste(device) == 0) return false;
  const ApiLockRequest request;
  api_lock.acquire_lock_if_requested();
  const ExclusiveApiLock gate;
  const ScopedRelaxedCaptureMode relaxed;
  const uint64_t deadline = read_monotonic_clock() + kDrainTimeout;
  if (!wait_until([] { return !ApiLockRequest::has_uncounted_calls() && !ExclusiveApiLock::has_shared_holders(); },
                  deadline))
    return false;
  for (Context* context : list_contexts()) {
    if (context->usable && context->error == CUDA_SUCCESS && !wait_for_idle_context(*context, deadline)) return false;
  }

  uint64_t moved_count = 0;
  for_each_heap_on(device, [&](Heap& heap) {
    heap.trim_cache();
    uint64_t free_bytes = query_gpu_memory().free_bytes;
    for (Slot* slot : heap.list_movable_slots()) {
      const uint64_t released_bytes = free_bytes < target_bytes ? heap.move_to_host(*slot) : 0;
      if (released_bytes == 0) break;
      free_bytes += released_bytes;
      ++moved_count;
    }
  });
  get_process().header.guard.moved_to_host += moved_count;
  return moved_count != 0;
}

// The contents of a request file. It expires, because the requester may be killed before it withdraws it.
struct Request {
  uint64_t target_bytes = 0;
  uint64_t deadline = 0;
};

void request_from_other_processes(int file, uint64_t target_bytes) {
  ++own_request_count;
  const Request request{target_bytes, read_monotonic_clock() + kRequestTimeout};
  if (pwrite(file, &request, sizeof request, 0) == sizeof request) {
    wait_until([&] { return !is_locked_by_others(file); }, request.deadline);
  }
  // The request is withdrawn even if it was never answered. If this fails, it expires.
  [[maybe_unused]] const int result = ftruncate(file, 0);
  --own_request_count;
}

// The background work for one GPU.
class PressureMonitor {
 public:
  void poll_device(CUdevice device, uint64_t overhead_bytes) {
    const int file = get_request_file(device);
    Request request;
    const bool is_requested =
        pread(file, &request, sizeof request, 0) == sizeof request && read_monotonic_clock() < request.deadline;
    if (is_requested && is_locked_ && own_request_count == 0) serve_request(device, request.target_bytes);
    const bool should_lock = !is_requested && overhead_bytes >= kMonitoredOverhead;
    if (should_lock != is_locked_) set_lock(file, should_lock ? F_RDLCK : F_UNLCK);
    is_locked_ = should_lock;
    if (should_lock && read_monotonic_clock() > aging_time_ + kAgingInterval) release_idle_regions(device);
  }

 private:
  static void serve_request(CUdevice device, uint64_t target_bytes) {
    GpuMemory memory{target_bytes};
    if (const SharedApiLock api_lock; true) {
      for_each_heap_on(device, [&](Heap& heap) {
        heap.trim_cache();
        memory = query_gpu_memory();
      });
    }
    if (memory.free_bytes >= target_bytes) return;
    // Beyond this, the other processes together are unlikely to release the rest.
    SharedApiLock api_lock;
    if (target_bytes - memory.free_bytes <= get_movable_waste(device) + memory.total_bytes / 8)
      move_buffers_to_host(api_lock, device, target_bytes);
  }

  void release_idle_regions(CUdevice device) {
    aging_time_ = read_monotonic_clock();
    const SharedApiLock api_lock;
    for_each_heap_on(device, [&](Heap& heap) {
      if (heap.get_cached_bytes() < kSurplusSlack) return;
      const GpuMemory memory = query_gpu_memory();
      const bool is_low_on_memory = memory.free_bytes < memory.total_bytes / 16;
      heap.release_idle_since(aging_time_ - std::min(aging_time_, is_low_on_memory ? kAgingInterval : kIdleTimeout));
    });
  }

  bool is_locked_ = false;
  uint64_t aging_time_ = 0;
};

void monitor_pressure() {
  for (std::map<CUdevice, PressureMonitor> monitors;; sleep_for(kMonitorInterval)) {
    std::map<CUdevice, uint64_t> overheads;
    for (const auto& [device, monitor] : monitors) overheads[device] = 0;
    if (const std::lock_guard lock(get_allocation_table().mutex); true) {
      for (const auto& [context, heap] : get_allocation_table().heaps) {
        if (!heap->closing) overheads[context->device] += heap->get_overhead();
      }
    }
    for (const auto& [device, overhead_bytes] : overheads) monitors[device].poll_device(device, overhead_bytes);
  }
}

}  // namespace

void start_pressure_monitor() {
  static bool is_started = false;  // under the guard's lock
  if (!std::exchange(is_started, true)) start_thread("cuwarden-guard", monitor_pressure);
}

std::pair<bool, bool> trim_heaps() {
  bool freed = false;
  bool waiting = false;
  const std::lock_guard lock(get_allocation_table().mutex);
  get_allocation_table().for_each_heap([&](Heap& heap) {
    freed |= heap.trim_cache();
    waiting |= heap.can_release_after_wait();
  });
  return {freed, waiting};
}

bool release_cache(Call& call) {
  if (call.get_context() == nullptr) return false;
  const auto [freed, waiting] = trim_heaps();
  return (waiting && wait_for_all_work(call, *call.get_context()) == CUDA_SUCCESS && trim_heaps().first) || freed;
}

bool reclaim_memory(Call& call, uint64_t size) {
  if (call.get_context() == nullptr) return false;
  bool is_reclaimed = release_cache(call);
  const CUdevice device = call.get_context()->device;
  const ScopedContext current(call.get_context()->handle);
  const GpuMemory memory = query_gpu_memory();
  // The margin saves the next few allocations a wait for the GPU. The size of a launch or a module load is unknown.
  const uint64_t needed_bytes = size != 0 ? round_up(size, kPage) : memory.free_bytes;
  const uint64_t target_bytes = size != 0 ? needed_bytes + memory.total_bytes / 512 : memory.total_bytes / 8;
  if (size > memory.total_bytes || memory.free_bytes >= target_bytes) return is_reclaimed;

  // A request that would fail natively too, as when a library probes for the largest workspace, moves nothing.
  const int file = get_request_file(device);
  const bool has_other_processes = is_locked_by_others(file);
  const uint64_t possible_bytes =
      memory.free_bytes + get_movable_waste(device) + (has_other_processes ? memory.total_bytes / 2 : 0);
  if (possible_bytes < needed_bytes) return is_reclaimed;
  if (has_other_processes) {
    request_from_other_processes(file, target_bytes);
    if (query_gpu_memory().free_bytes >= target_bytes) return true;
    is_reclaimed = true;
  }
  const bool can_suffice = query_gpu_memory().free_bytes + get_movable_waste(device) >= needed_bytes;
  return (can_suffice && move_buffers_to_host(call.api_lock, device, target_bytes)) || is_reclaimed;
}

uint64_t count_reclaimable_bytes(Call& call) {
  uint64_t bytes = 0;
  if (call.get_context() == nullptr) return bytes;
  for_each_heap_on(call.get_context()->device,
                   [&](Heap& heap) { bytes += heap.get_cached_bytes() + heap.get_movable_waste(); });
  return bytes;
}

}  // namespace cuwarden::agent::guard
