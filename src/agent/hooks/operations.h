// An operation is recorded before the driver gets it, so that it is in the trace even if the call never returns.
// `stream` is the result of Call::select_stream(), and `submit` makes the driver's call.
#pragma once

#include "agent/runtime/api_call.h"
#include "agent/runtime/arguments.h"
#include "agent/wait/progress.h"

namespace cuwarden::agent {

// Calls Tool::begin_operation() and Tool::end_operation().
class OperationScope {
 public:
  OperationScope(ToolSet tools, const Stream* stream) : tools_(tools), stream_(stream) {
    if (!tools_.empty()) [[unlikely]] {
      notify_tools(tools_, &Tool::begin_operation, stream_);
    }
  }
  OperationScope(const OperationScope&) = delete;
  ~OperationScope() {
    if (!tools_.empty()) [[unlikely]] {
      notify_tools(tools_, &Tool::end_operation, stream_);
    }
  }

 private:
  [[gnu::cold, gnu::noinline]] static void notify_tools(ToolSet tools, void (Tool::*method)(const Stream*),
                                                        const Stream* stream) {
    tools.notify_tools(method, stream);
  }

  const ToolSet tools_;
  const Stream* const stream_;
};

inline void record_operation(Call& call, const Stream* stream, trace::Operation& operation,
                             const Arguments& arguments) {
  operation.time = call.time;
  operation.thread = call.thread.tid;
  operation.stack = call.get_stack_id(operation.kernel);
  operation.stream = stream != nullptr ? stream->get_id() : 0;
  operation.context = call.get_context() != nullptr ? call.get_context()->id : 0;
  get_process().trace.add_operation(operation, arguments.size(),
                                    [&](std::byte* buffer) { return arguments.copy_bytes(buffer); });
  call.sequence = operation.sequence;
  call.thread.waits.add_operation(operation);
}

CUresult queue_operation(Call& call, Stream* stream, trace::Operation& operation, const Arguments& arguments,
                         const auto& submit, ToolSet tools = ToolSet::get_subscribers(ToolDomain::operations)) {
  if (call.capturing) return submit();
  const OperationScope scope(tools, stream);
  record_operation(call, stream, operation, arguments);
  // After the record, so that an operation is either in the one that contain_queued_kernels() reads, or rejected.
  if (is_fault_raised()) [[unlikely]] {
    wait_for_context_errors();
  }
  if (stream != nullptr) mark_progress(*stream, call.time);
  const CUresult result = submit();
  if (stream != nullptr && result == CUDA_SUCCESS) record_queued_operation(*stream, operation);
  return result;
}

inline CUresult queue_operation(Call& call, Stream* stream, trace::Operation operation) {
  return queue_operation(call, stream, operation, {}, [&] { return call.forward_to_driver(); });
}

// For an operation that has finished when `submit` returns.
CUresult run_blocking_operation(Call& call, Stream* stream, trace::Operation& operation, const auto& submit) {
  const OperationScope scope(ToolSet::get_subscribers(ToolDomain::operations), stream);
  record_operation(call, stream, operation, {});
  const CUresult result = submit();
  if (stream != nullptr && result == CUDA_SUCCESS && !is_fault_raised()) {
    const bool was_idle = stream->is_idle();
    record_queued_operation(*stream, operation);
    if (StreamCheckpoint checkpoint(*stream); was_idle && checkpoint.sequence == operation.sequence)
      checkpoint.mark_completed(0);
  }
  return result;
}

}  // namespace cuwarden::agent
