#include "agent/runtime/fault_state.h"

#include <algorithm>

#include "agent/runtime/clock.h"
#include "agent/runtime/tool.h"
#include "trace/sticky_errors.h"

namespace cuwarden::agent {
namespace {

constexpr uint64_t kMaxErrorDelay = 10 * kSecond;

std::atomic<bool> assertion_failed = false;

// Queries each of `candidates`. Returns whether any has a sticky error.
bool find_faulted_contexts(std::vector<Context*>& candidates) {
  const auto lock = lock_handles();
  bool found = false;
  for (Context* context : candidates) {
    if (context->usable) query_context_error(*context);
    found |= context->error != CUDA_SUCCESS;
  }
  return found;
}

}  // namespace

void wait_for_context_errors() {
  while (!are_context_errors_resolved()) sleep_for(kMillisecond);
}

void resolve_context_errors() {
  std::vector<Context*> candidates = list_contexts();
  if (resolved_dump_count != 0)
    std::erase_if(candidates, [](const Context* context) { return context->error != CUDA_SUCCESS; });
  const uint64_t deadline = read_monotonic_clock() + kMaxErrorDelay;
  while (!candidates.empty() && !find_faulted_contexts(candidates) && read_monotonic_clock() < deadline)
    sleep_for(kMillisecond);
  for (Context* context : candidates) {
    if (context->error == CUDA_SUCCESS) context->fault_flag.clear();
  }
  ++resolved_dump_count;
}

bool is_sticky_error(CUresult result) { return trace::is_sticky_error(result); }

void record_failed_assertion() { assertion_failed = true; }

CUresult to_native_error(CUresult error) {
  return error == CUDA_ERROR_LAUNCH_FAILED && assertion_failed ? CUDA_ERROR_ASSERT : error;
}

CUresult query_context_error(Context& context, CUstream stream) {
  const CUresult state = DRIVER(cuStreamQuery)(stream);
  if (is_sticky_error(state)) record_context_error(&context, state);
  return state;
}

void record_fault_time() {
  uint64_t none = 0;
  get_process().header.fault_time.compare_exchange_strong(none, read_timestamp());
}

void record_context_error(Context* context, CUresult error) {
  error = to_native_error(error);
  if (context != nullptr) {
    Context& root = context->get_root();
    context->error = root.error = error;
    const std::lock_guard lock(root.mutex);
    for (Context* green : root.green_contexts) green->error = error;
  }
  trace::Header& header = get_process().header;
  if (header.fault_error == 0) ToolSet::get_registered_tools().notify_tools(&Tool::on_fault);
  int32_t none = 0;
  if (!header.fault_error.compare_exchange_strong(none, error)) return;
  header.fault_context = context != nullptr ? context->id : 0;
  record_fault_time();
  notify_monitor();
}

}  // namespace cuwarden::agent
