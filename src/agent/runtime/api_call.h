// One call by the program into the driver, as a hook's handler sees it.
#pragma once

#include <optional>

#include "agent/runtime/api_lock.h"
#include "agent/runtime/fault_state.h"
#include "agent/runtime/stack_table.h"
#include "agent/runtime/thread_state.h"
#include "agent/runtime/tool.h"

namespace cuwarden::agent {

// A function that the agent exports instead of the driver.
struct Hook {
  Hook(const char* symbol, void* replacement);

  trace::CallName name;
  bool per_thread;  // a _ptsz or _ptds variant, where stream 0 is the thread's own
  void* replacement;
  void* real;  // null if this driver lacks it
  const Hook* next;
};

inline constinit const Hook* last_hook = nullptr;

// The hook for a function of the driver, or else the function itself.
void* find_replacement(void* real);

class Call {
 public:
  // `frame` is the exported function's own, so that stacks start at its caller.
  template <class Forward>
  Call(const Hook& hook, Thread& thread, const void* frame, const Forward& forward)
      : hook(hook), thread(thread), frame_(frame), closure_(&forward), forward_([](const void* closure) {
          return (*static_cast<const Forward*>(closure))();
        }) {
    thread.in_hook = true;
    thread.slot->call = hook.name;
    thread.slot->call_start_time.store(time, std::memory_order_relaxed);
    thread.slot->state.store(trace::ThreadState::in_driver, std::memory_order_release);
    api_lock.acquire_lock_if_requested();
  }
  Call(const Call&) = delete;
  ~Call() {
    thread.slot->state.store(trace::ThreadState::outside, std::memory_order_release);
    thread.in_hook = false;
  }

  // Forwards the call to the driver unchanged.
  CUresult forward_to_driver() {
    result_ = forward_(closure_);
    return *result_ == CUDA_ERROR_OUT_OF_MEMORY ? retry_after_cache_release() : *result_;
  }

  // For a handler that failed: returns the driver's result, and forwards the call only if that has not happened yet.
  CUresult forward_if_not_called() { return result_ ? *result_ : forward_to_driver(); }

  // What the program gets: the handler's result, unless that would hide a fault. A failure is recorded.
  CUresult finalize_result(CUresult result) {
    const bool is_fast_path = result == CUDA_SUCCESS && !is_fault_raised() &&
                              (!has_waited() || ToolSet::get_subscribers(ToolDomain::waits).empty());
    return is_fast_path ? result : finish_slow_path(result);
  }

  // The caller's stack. `hint` distinguishes calls that come through the same library code.
  Id get_stack_id(uint64_t hint = 0) {
    if (native_stack_ == nullptr) {
      native_stack_ = &thread.stacks.find_stack(frame_, to_address(&hook) + (hint << 32));
      stack_ = record_stack(*native_stack_);
      thread.slot->stack.store(stack_, std::memory_order_relaxed);
    }
    return stack_;
  }
  const NativeStack& get_native_stack();

  // Returns `handle`, with 0 replaced by the default stream that it stands for.
  CUstream resolve_default_stream(CUstream handle) const {
    if (handle != nullptr) return handle;
    return hook.per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  }

  // Returns null if the stream is capturing or untracked. Sets `capturing` and the call's context.
  Stream* select_stream(CUstream handle) {
    capturing = is_capturing(resolve_default_stream(handle));
    if (capturing) return nullptr;
    Stream* stream = find_stream(thread.streams, resolve_default_stream(handle), thread.tid);
    if (stream != nullptr) context_ = stream->context;
    return stream;
  }

  // The context of the selected stream, or else the current one. Null if there is none.
  Context* get_context() {
    if (context_ == nullptr) context_ = get_current_context(thread.streams);
    return context_;
  }
  void set_context(Context* context) { context_ = context; }

  void mark_waiting();
  bool has_waited() const { return thread.slot->state.load(std::memory_order_relaxed) == trace::ThreadState::waiting; }

  const Hook& hook;
  Thread& thread;
  SharedApiLock api_lock;
  const uint64_t time = thread.clock.read_time();
  bool capturing = false;             // the selected stream is capturing
  bool succeeds_after_fault = false;  // the driver lets this call succeed on a faulted context
  uint64_t bytes = 0;                 // these two describe a failure
  uint64_t sequence = 0;

 private:
  CUresult finish_slow_path(CUresult result);
  [[gnu::cold]] CUresult retry_after_cache_release();

  const void* frame_;
  const void* closure_;
  CUresult (*forward_)(const void*);
  std::optional<CUresult> result_;
  NativeStack* native_stack_ = nullptr;
  Id stack_ = 0;
  Context* context_ = nullptr;
};

}  // namespace cuwarden::agent
