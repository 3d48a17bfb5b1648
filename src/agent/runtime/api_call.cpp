#include "agent/runtime/api_call.h"

#include <cstdlib>

#include "agent/runtime/allocator.h"
#include "trace/sticky_errors.h"

namespace cuwarden::agent {
namespace {

bool is_launch_blocking() {
  const char* value = std::getenv("CUDA_LAUNCH_BLOCKING");
  return value != nullptr && std::strtol(value, nullptr, 10) != 0;
}

}  // namespace

Hook::Hook(const char* symbol, void* replacement)
    : name(std::string_view(symbol).substr(0, std::string_view(symbol).find('_'))),
      per_thread(std::string_view(symbol).find("_pt") != std::string_view::npos),
      replacement(replacement),
      real(find_driver_symbol(symbol)),
      next(std::exchange(last_hook, this)) {}

void* find_replacement(void* real) {
  for (const Hook* hook = last_hook; hook != nullptr && real != nullptr; hook = hook->next) {
    if (hook->real == real) return hook->replacement;
  }
  return real;
}

// What a tool's allocator has cached must not make a call fail. Launches, modules and graphs need memory too.
CUresult Call::retry_after_cache_release() {
  const bool is_released =
      ToolSet::get_subscribers(ToolDomain::allocations).find_result(&Tool::release_memory).has_value();
  if ((tool_allocator != nullptr && tool_allocator->release_cached_memory(*this)) || is_released)
    result_ = forward_(closure_);
  return result_.value_or(CUDA_ERROR_OUT_OF_MEMORY);
}

void Call::mark_waiting() {
  get_stack_id();
  thread.slot->state.store(trace::ThreadState::waiting, std::memory_order_release);
}

const NativeStack& Call::get_native_stack() {
  get_stack_id();
  return *native_stack_;
}

CUresult Call::finish_slow_path(CUresult result) {
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY) {
    if (has_waited()) ToolSet::get_subscribers(ToolDomain::waits).notify_tools(&Tool::after_wait, *this);
    if (!is_fault_raised()) [[likely]] {
      return result;
    }
    wait_for_context_errors();
    if (succeeds_after_fault || get_context() == nullptr) return result;
    // In a late exit handler the agent's threads no longer use the context, but this call shows that it still exists.
    if (!context_->usable && context_->error == CUDA_SUCCESS) query_context_error(*context_);
    if (context_->error == CUDA_SUCCESS) return result;
    result = context_->error;
  } else if (is_fault_raised()) {
    wait_for_context_errors();  // the program may exit on this error, and truncate the dump
    result = to_native_error(result);
  }

  const bool sticky = is_sticky_error(result) && (result != trace::kExternalDeviceError || has_waited());
  // A faulted context fails every later call, which would only evict the informative failures from the trace.
  if (sticky && get_context() != nullptr && context_->error_delivered.exchange(true)) return result;
  // The operation was not rejected if the driver accepted it, or ran it and so got the error.
  if (sticky && (result_ == CUDA_SUCCESS || is_launch_blocking())) sequence = 0;
  // The driver may search for memory for a long time, which must not be mistaken for a pause in a leak.
  const uint64_t failed_at = result == CUDA_ERROR_OUT_OF_MEMORY ? time : thread.clock.read_exact_time();
  get_process().trace.add_failure({.time = failed_at,
                                   .bytes = bytes,
                                   .sequence = sequence,
                                   .error = result,
                                   .context = get_context() != nullptr ? context_->id : 0,
                                   .stack = get_stack_id(),
                                   .thread = thread.tid,
                                   .call = hook.name});
  if (sticky) record_context_error(context_, result);
  return result;
}

}  // namespace cuwarden::agent
