// The program's contexts and streams. Each is registered when it is first used, however it was made.
#pragma once

#include <deque>
#include <mutex>
#include <shared_mutex>
#include <vector>

#include "agent/runtime/agent_state.h"
#include "agent/runtime/driver_api.h"
#include "agent/runtime/fault_flag.h"

namespace cuwarden::agent {

struct Stream;

struct Context {
  CUcontext handle = nullptr;
  CUdevice device = 0;
  Id id = 0;  // one for each GPU
  bool primary = false;
  CUstream agent_stream = nullptr;  // it synchronizes with no other stream
  bool watchdog = false;
  std::atomic<Stream*> legacy = nullptr;   // once it has been used
  std::atomic<bool> usable = true;         // false while, and after, the program destroys it
  std::atomic<bool> is_destroyed = false;  // after
  int destroyer_count = 0;                 // see `set_context_usable`
  std::atomic<bool> has_untracked_streams = false;
  std::atomic<CUresult> error = CUDA_SUCCESS;  // sticky
  std::atomic<bool> error_delivered = false;

  Context* parent = nullptr;  // of a green context: the primary one, which owns its memory and shares its faults

  // See wait/fault_barrier.h and wait/fence.h.
  FaultFlag fault_flag;
  std::atomic<CUfunction> fence_kernel = nullptr;  // once it has a graph that needs one
  std::atomic<uint64_t> queue_blocked_time = 0;
  std::atomic<bool> fence_in_stream = false;
  std::atomic<uint64_t> slow_barrier_time = 0;
  std::atomic<uint64_t> awaited_launch = 0;  // from cuCtxWaitEvent: every new stream depends on it

  // See TrailingFence in wait/synchronize.cpp.
  std::atomic<uint32_t> querying_thread = 0;
  std::atomic<int> trailing_fence_count = 0;

  std::mutex mutex;  // guards the members below
  std::vector<Stream*> streams;
  std::vector<Context*> green_contexts;
  std::vector<CUevent> spare_events;

  Context& get_root() { return parent != nullptr ? *parent : *this; }
  const Context& get_root() const { return parent != nullptr ? *parent : *this; }

  // With the streams of its green contexts, which a wait for the context covers. `visit` runs under `mutex`.
  void for_each_stream(const auto& visit) {
    const std::lock_guard lock(mutex);
    for (Stream* stream : streams) visit(*stream);
    for (Context* green : green_contexts) {
      const std::lock_guard green_lock(green->mutex);
      for (Stream* stream : green->streams) visit(*stream);
    }
  }

  CUevent take_event();  // without timing; null on failure
  void return_event(CUevent event);
  void remove_stream(Stream& stream);  // a destroyed one, from `streams`
};

struct ProgressEvent {
  CUevent event;
  uint64_t sequence;
};

// Objects are reused but never freed, so a stale pointer is safe to read. Compare `get_id()` to notice one.
struct Stream {
  Id get_id() const { return slot->id.load(std::memory_order_relaxed); }
  uint64_t get_queued_sequence() const { return slot->queued.load(std::memory_order_acquire); }
  bool is_idle() const { return slot->completed.load(std::memory_order_relaxed) >= get_queued_sequence(); }
  // From now on, a wait for this stream also depends on `launch`. The value always changes, so that no earlier
  // StreamCheckpoint clears it.
  void add_launch_dependency(uint64_t launch) {
    const uint64_t own = unconfirmed_launch.load(std::memory_order_relaxed);
    fenced_launch.store(0, std::memory_order_relaxed);
    unconfirmed_launch.store(own == 0 || launch < own ? launch : own + 1, std::memory_order_relaxed);
  }
  uint64_t get_own_unfenced_launch() const {
    const uint64_t launch = unconfirmed_launch;
    return launch != fenced_launch ? launch : 0;
  }
  // Whether any thread may pass the handle to the driver, while it holds `lock_handles()`.
  bool is_reachable() const { return alive && owner == 0 && context->usable; }

  trace::StreamSlot* slot = nullptr;
  Context* context = nullptr;
  CUstream handle = nullptr;
  uint32_t owner = 0;     // the thread whose default stream this is
  bool blocking = false;  // it synchronizes with the legacy stream
  std::atomic<bool> alive = false;
  std::atomic<uint64_t> unconfirmed_launch = 0;  // see wait/fault_barrier.h
  std::atomic<uint64_t> fenced_launch = 0;       // equals it while a fence lies behind that launch
  std::atomic<uint64_t> event_count = 0;         // of the program's events that were recorded here
  std::atomic<uint64_t> confirmed_event_count = 0;
  std::atomic<bool> signals_other_context = false;  // another context has waited for one of them

  std::mutex progress_mutex;
  std::deque<ProgressEvent> progress_events;
};

// Incremented whenever a handle may be reused for another stream or context.
inline std::atomic<uint64_t> streams_epoch = 1;

struct StreamCache {
  Stream*& get_entry(CUstream handle, CUcontext default_stream_context) {
    return streams[mix_hash(to_address(handle), to_address(default_stream_context)) % streams.size()];
  }

  uint64_t epoch = 0;
  Context* context = nullptr;
  std::array<Stream*, 16> streams{};
};

Context* get_current_context(StreamCache& cache);
Context* find_context(CUcontext handle);
std::vector<Context*> list_contexts();
std::vector<Stream*> list_streams(Context& context);  // see Context::for_each_stream

// `handle` is not 0, and is not capturing. Null if it is invalid, or if there are too many streams.
Stream* look_up_stream(StreamCache& cache, CUstream handle, uint32_t tid);

inline bool is_default_stream(CUstream handle) { return handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD; }

// As look_up_stream(), with a fast path for a stream that the thread has used.
inline Stream* find_stream(StreamCache& cache, CUstream handle, uint32_t tid) {
  CUcontext current = nullptr;
  if (is_default_stream(handle)) DRIVER(cuCtxGetCurrent)(&current);
  Stream* cached = cache.get_entry(handle, current);
  const bool valid = cache.epoch == streams_epoch.load(std::memory_order_acquire) && cached != nullptr &&
                     cached->handle == handle && (!is_default_stream(handle) || cached->context->handle == current);
  return valid ? cached : look_up_stream(cache, handle, tid);
}

// While this is held, no stream or context is destroyed and no capture begins. Hold it briefly.
std::shared_lock<std::shared_mutex> lock_handles();

void retire_stream(CUstream handle);
void retire_thread_streams(uint32_t tid);
// The calls nest, since several threads may be releasing a primary context.
void set_context_usable(Context& context, bool usable);
void retire_context(Context& context);

// By the stream on which the capture began. Ending one on any other stream does nothing.
void begin_capture(CUstream origin, uint32_t tid);
void end_capture(CUstream origin, uint32_t tid);

inline std::atomic<bool> has_open_capture = false;
inline bool is_any_capture_open() { return has_open_capture.load(std::memory_order_relaxed); }

inline bool query_capture_status(CUstream handle) {
  CUstreamCaptureStatus status{};
  const CUresult result = DRIVER(cuStreamIsCapturing)(handle, &status);
  return result == CUDA_SUCCESS ? status != CU_STREAM_CAPTURE_STATUS_NONE
                                : result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

inline bool is_capturing(CUstream handle) {
  if (!is_any_capture_open()) [[likely]] {
    return false;
  }
  return query_capture_status(handle);
}

}  // namespace cuwarden::agent
