// Initialization: cuInit, and cuGetProcAddress, through which cudart and most libraries get every other function. Also
// the program's own core dump settings, which precede its first context.
#include "agent/fault/dump_config.h"
#include "agent/hooks/hook.h"
#include "agent/hooks/tool_list.h"
#include "agent/wait/fault_barrier.h"
#include "agent/wait/progress.h"

namespace cuwarden::agent {
namespace {

void finish_at_exit() {
  if (active_process == nullptr) return;
  for (Context* context : list_contexts()) {
    wait_for_pending_faults(*context);
    ToolSet::get_registered_tools().notify_tools(&Tool::before_context_destroy, *context);
    set_context_usable(*context, false);  // the driver is about to shut down, while the progress thread still runs
    for (Stream* stream : list_streams(*context)) stream->slot->running = false;
  }
}

void start_agent() {
  Process* joined = join_session(finish_at_exit);
  if (joined == nullptr) return;
  register_tools(joined->settings);
  active_process = joined;
  enable_dumps();
  start_progress_thread();
  ToolSet::get_registered_tools().notify_tools(&Tool::on_start);
  notify_monitor();
}

// The driver selects the version and the variant. Its result is replaced only if the agent exports that function.
template <class... Rest>
CUresult resolve_function(const Hook& hook, const char* name, void** function, Rest... rest) {
  if (hook.real == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  const CUresult result =
      reinterpret_cast<CUresult (*)(const char*, void**, Rest...)>(hook.real)(name, function, rest...);
  if (result == CUDA_SUCCESS) *function = find_replacement(*function);
  return result;
}

}  // namespace

HOOK_EXPORT(resolve_function_v1, "cuGetProcAddress",
            (const char* name, void** function, int version, cuuint64_t flags)) {
  return resolve_function(hook_resolve_function_v1, name, function, version, flags);
}

HOOK_EXPORT(resolve_function, "cuGetProcAddress_v2",
            (const char* name, void** function, int version, cuuint64_t flags,
             CUdriverProcAddressQueryResult* status)) {
  return resolve_function(hook_resolve_function, name, function, version, flags, status);
}

HOOK_EXPORT(init, "cuInit", (unsigned flags)) {
  const CUresult result = DRIVER(cuInit)(flags);
  static std::once_flag once;
  try {
    if (result == CUDA_SUCCESS) std::call_once(once, start_agent);
  } catch (const std::exception&) {
    if (active_process != nullptr) record_internal_error();
  }
  return result;
}

HOOK(cuCoredumpSetAttributeGlobal, 3, [](Call& call, auto...) {
  restore_dump_settings();
  return call.forward_to_driver();
})

}  // namespace cuwarden::agent
