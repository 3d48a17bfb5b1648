// Kernel launches and host functions.
#include "agent/hooks/hook.h"
#include "agent/hooks/operations.h"
#include "agent/record/graphs.h"
#include "agent/record/rejected_launches.h"
#include "agent/wait/fence.h"

namespace cuwarden::agent {
namespace {

// Not inlined, so that only this function's frame has the argument buffer.
[[gnu::noinline]] CUresult submit_through_tools(ToolSet tools, Call& call, Stream* stream, Launch launch,
                                                const Arguments& arguments) {
  Arguments::Buffer buffer;
  launch.arguments = arguments.pack_bytes(buffer);
  return tools.call_chain(
      [&](Tool& tool, const Submit& next) { return tool.launch_kernel(call, stream, launch, next); },
      [&] { return call.forward_to_driver(); });
}

// Always inlined, so that the compiler removes all code for tools where `tools` is a constant empty set.
[[gnu::always_inline]] inline CUresult queue_launch(ToolSet tools, Call& call, Stream* stream,
                                                    const CUlaunchConfig& config, CUfunction function,
                                                    void** parameters, void** extra) {
  const Kernel& kernel = find_kernel(call.thread.kernels, function);
  const Arguments arguments(kernel, parameters, extra);
  tools.notify_tools(&Tool::before_launch, kernel, arguments);
  trace::Operation operation{.kernel = kernel.id,
                             .shared_bytes = config.sharedMemBytes,
                             .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                             .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
                             .number = kernel.count_launch()};
  for (const CUlaunchAttribute& attribute : get_launch_attributes(config)) {
    operation.cooperative |= attribute.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && attribute.value.cooperative != 0;
    operation.clustered |= attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  }

  const auto submit = [&] {
    if (tools.empty()) return call.forward_to_driver();
    return submit_through_tools(tools, call, stream, {config, function, parameters, extra, kernel, {}, operation},
                                arguments);
  };
  const CUresult result = queue_operation(call, stream, operation, arguments, submit, tools);
  if (result != CUDA_SUCCESS) [[unlikely]] {
    if (!is_sticky_error(result)) record_rejected_launch(call, kernel, operation, arguments, result);
  } else if (call.capturing) {
    record_captured_launch(call.resolve_default_stream(config.hStream), kernel, call.get_stack_id(kernel.id));
  } else if (has_unretried_launch(kernel)) [[unlikely]] {
    clear_rejection_if_retried(kernel, operation, arguments);
  }
  return result;
}

// `config` is passed by value, so that a launch without tools keeps it in registers.
[[gnu::noinline, gnu::flatten]] CUresult launch_with_tools(ToolSet tools, Call& call, Stream* stream,
                                                           CUlaunchConfig config, CUfunction function,
                                                           void** parameters, void** extra) {
  return queue_launch(tools, call, stream, config, function, parameters, extra);
}

// Every launch function comes here.
CUresult dispatch_launch(Call& call, const CUlaunchConfig& config, CUfunction function, void** parameters,
                         void** extra) {
  Stream* stream =
      call.select_stream(config.hStream);  // first, because a tool may subscribe in Tool::on_context_create()
  if (const ToolSet tools = ToolSet::get_subscribers(ToolDomain::operations); !tools.empty()) [[unlikely]] {
    return launch_with_tools(tools, call, stream, config, function, parameters, extra);
  }
  return queue_launch({}, call, stream, config, function, parameters, extra);
}

CUresult launch_kernel(Call& call, CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                       unsigned bz, unsigned shared, CUstream stream, void** parameters, void** extra) {
  return dispatch_launch(call, {gx, gy, gz, bx, by, bz, shared, stream}, function, parameters, extra);
}

CUresult launch_cooperative_kernel(Call& call, CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                   unsigned by, unsigned bz, unsigned shared, CUstream stream, void** parameters) {
  CUlaunchAttribute cooperative{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}};
  return dispatch_launch(call, {gx, gy, gz, bx, by, bz, shared, stream, &cooperative, 1}, function, parameters,
                         nullptr);
}

CUresult launch_kernel_ex(Call& call, const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  return config != nullptr ? dispatch_launch(call, *config, function, parameters, extra) : call.forward_to_driver();
}

// A host function sees the results of the kernels before it, and has no call in which to get an error.
constexpr auto queue_host_function = [](Call& call, CUstream handle, auto...) {
  Stream* stream = call.select_stream(handle);
  fence_stream(stream);
  return queue_operation(call, stream, {.kind = trace::OperationKind::host_function});
};

using LaunchHostFunctionV2 = CUresult(CUstream, CUhostFn, void*, unsigned);

}  // namespace

HOOK_ASYNC(cuLaunchKernel, 11, launch_kernel)
HOOK_ASYNC(cuLaunchKernelEx, 4, launch_kernel_ex)
HOOK_ASYNC(cuLaunchCooperativeKernel, 10, launch_cooperative_kernel)
HOOK_ASYNC(cuLaunchHostFunc, 3, queue_host_function)
HOOK_STREAMED_AS(cuLaunchHostFunc_v2, _ptsz, LaunchHostFunctionV2, 4, queue_host_function)
HOOK_ASYNC(cuStreamAddCallback, 4, queue_host_function)

}  // namespace cuwarden::agent
