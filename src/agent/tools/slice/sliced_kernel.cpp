#include "agent/tools/slice/sliced_kernel.h"

#include <span>

#include "agent/modules/jit_linker.h"

namespace cuwarden::agent::slice {
namespace {

using trace::SliceFailureReason;

SliceFailureReason to_unsliced_reason(code::ptx::SliceError error) {
  using enum code::ptx::SliceError;
  switch (error) {
    case kernel_not_found: return SliceFailureReason::no_ptx;
    case cooperative: return SliceFailureReason::cooperative;
    case clusters: return SliceFailureReason::clusters;
    case spin_wait: return SliceFailureReason::waits;
    case function_pointers: return SliceFailureReason::function_pointers;
    default: return SliceFailureReason::unsupported;
  }
}

// With no more registers than the original, as many blocks fit a multiprocessor. They are allocated in multiples of 8.
CUresult compile_kernel(CUmodule* module, const code::ptx::SlicedKernel& kernel, CUfunction original) {
  const uintptr_t registers =
      std::clamp((query_function_attribute(CU_FUNC_ATTRIBUTE_NUM_REGS, original) + 7) / 8 * 8, 32, 255);
  const uintptr_t optimization = kernel.is_debug_build ? 0 : 4;
  CUjit_option names[] = {CU_JIT_MAX_REGISTERS, CU_JIT_OPTIMIZATION_LEVEL};
  void* values[] = {reinterpret_cast<void*>(registers), reinterpret_cast<void*>(optimization)};
  return DRIVER(cuModuleLoadDataEx)(module, kernel.module.c_str(), std::size(names), names, values);
}

}  // namespace

std::variant<SliceFailureReason, SlicedKernelModule> SlicedKernelModule::compile_and_load(CUfunction original,
                                                                                          std::string_view name,
                                                                                          ModuleImage& source,
                                                                                          const Context& context) {
  std::expected<code::ptx::SlicedKernel, code::ptx::SliceError> sliced =
      std::unexpected(code::ptx::SliceError::kernel_not_found);
  source.visit_ptx(query_architecture(context.device),
                   query_function_attribute(CU_FUNC_ATTRIBUTE_PTX_VERSION, original),
                   [&](const ModuleImage::PtxItems& items) { sliced = code::ptx::slice_kernel(items, name); });
  if (!sliced) return to_unsliced_reason(sliced.error());
  if (query_function_attribute(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH, original) != 0)
    return SliceFailureReason::clusters;
  const auto& kernel = *sliced;

  SlicedKernelModule sliced_kernel;
  sliced_kernel.original_ = original;
  sliced_kernel.parameter_count_ = kernel.parameter_count;
  sliced_kernel.keeps_block_indices_ = kernel.keeps_block_indices;
  if (compile_kernel(&sliced_kernel.module_, kernel, original) != CUDA_SUCCESS) return SliceFailureReason::unsupported;
  if (DRIVER(cuModuleGetFunction)(&sliced_kernel.function_, sliced_kernel.module_, std::string(name).c_str()) ==
          CUDA_SUCCESS &&
      sliced_kernel.bind_variables(kernel, context.agent_stream)) {
    return sliced_kernel;
  }
  sliced_kernel.unload_module();
  return SliceFailureReason::unsupported;
}

bool SlicedKernelModule::bind_variables(const code::ptx::SlicedKernel& kernel, CUstream agent_stream) {
  CUmodule original_module = nullptr;
  if (DRIVER(cuFuncGetModule)(&original_module, original_) != CUDA_SUCCESS) return false;
  for (const std::string& name : kernel.constants) {
    Transfer transfer;
    size_t size = 0;
    if (DRIVER(cuModuleGetGlobal)(&transfer.source, &transfer.size, original_module, name.c_str()) != CUDA_SUCCESS ||
        DRIVER(cuModuleGetGlobal)(&transfer.destination, &size, module_, name.c_str()) != CUDA_SUCCESS ||
        size != transfer.size) {
      return false;
    }
    constants_.push_back(transfer);
  }
  if (kernel.globals.empty()) return true;

  std::vector<CUdeviceptr> addresses;
  for (const std::string& name : kernel.globals) {
    if (DRIVER(cuModuleGetGlobal)(&addresses.emplace_back(), nullptr, original_module, name.c_str()) != CUDA_SUCCESS)
      return false;
  }
  CUdeviceptr table = 0;
  return DRIVER(cuModuleGetGlobal)(&table, nullptr, module_, code::ptx::kAddressTable) == CUDA_SUCCESS &&
         DRIVER(cuMemcpyHtoDAsync)(table, addresses.data(), std::span(addresses).size_bytes(), agent_stream) ==
             CUDA_SUCCESS &&
         DRIVER(cuStreamSynchronize)(agent_stream) == CUDA_SUCCESS;
}

bool SlicedKernelModule::prepare_launch(CUstream stream) const {
  for (const auto which :
       {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT}) {
    const int value = query_function_attribute(which, original_);
    if (value != query_function_attribute(which, function_) &&
        DRIVER(cuFuncSetAttribute)(function_, which, value) != CUDA_SUCCESS)
      return false;
  }
  const auto copy_constant = [&](const Transfer& it) {
    return DRIVER(cuMemcpyDtoDAsync)(it.destination, it.source, it.size, stream) == CUDA_SUCCESS;
  };
  return std::ranges::all_of(constants_, copy_constant);
}

}  // namespace cuwarden::agent::slice
