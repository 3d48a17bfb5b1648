// Whether the GPU has faulted. While the driver writes a dump, and for 25 ms after, its calls still succeed. So from a
// dump's first byte, every hooked call delays its result until the driver has reported the error.
#pragma once

#include "agent/runtime/streams.h"

namespace cuwarden::agent {

inline std::atomic<uint32_t> started_dump_count = 0;
inline std::atomic<uint32_t> resolved_dump_count = 0;

inline bool is_fault_raised() { return started_dump_count.load(std::memory_order_acquire) != 0; }
inline bool are_context_errors_resolved() { return resolved_dump_count == started_dump_count; }
// After a fault, the process's other contexts remain usable.
inline bool is_context_healthy(const Context& context) {
  return are_context_errors_resolved() && context.error == CUDA_SUCCESS;
}
inline bool are_dumps_enabled() {
  return get_process().header.dump.load(std::memory_order_relaxed) != trace::DumpState::disabled;
}

// Returns once the dump is complete and each faulted context has its `error`.
void wait_for_context_errors();

// After a dump: finds the faulted contexts.
void resolve_context_errors();

// Whether `result` makes its context permanently unusable.
bool is_sticky_error(CUresult result);

// With dumps enabled, the driver gives a failed assertion the error of any failed launch. This restores its own.
void record_failed_assertion();
CUresult to_native_error(CUresult error);

// Queries `stream`, and records a sticky result as the error of `context`.
CUresult query_context_error(Context& context, CUstream stream);
inline void query_context_error(Context& context) { query_context_error(context, context.agent_stream); }

void record_fault_time();
void record_context_error(Context* context, CUresult error);

}  // namespace cuwarden::agent
