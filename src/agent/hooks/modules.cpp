// Loading and unloading GPU code.
#include "agent/hooks/hook.h"
#include "agent/modules/module_loader.h"
#include "agent/modules/module_registry.h"

namespace cuwarden::agent {
namespace {

constexpr auto look_up_kernel = [](Call& call, auto** handle, auto* parent, const char* name) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS) return result;
  set_kernel_name(*handle, name);
  inherit_module_image(*handle, parent);
  if constexpr (std::is_same_v<decltype(handle), CUkernel*>) register_library_kernel(*handle, name);
  return result;
};

CUresult get_function(Call& call, CUfunction* function, CUkernel kernel) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS) return result;
  copy_kernel_name(*function, kernel);
  inherit_module_image(*function, kernel);
  return result;
}

CUresult get_module(Call& call, CUmodule* module, CUlibrary library) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) inherit_module_image(*module, library);
  return result;
}

constexpr auto set_function_attribute = [](Call& call, auto...) {
  const CUresult result = call.forward_to_driver();
  function_attributes_epoch.fetch_add(1, std::memory_order_release);
  return result;
};

constexpr auto unload_module = [](Call& call, auto* handle) {
  call.succeeds_after_fault = true;
  ToolSet::get_registered_tools().notify_tools(&Tool::before_module_unload, unregister_module(handle));
  const CUresult result = call.forward_to_driver();
  invalidate_kernel_handles();
  return result;
};

}  // namespace

HOOK(cuModuleLoad, 2, load_module_file)
HOOK(cuModuleLoadData, 2, load_module)
HOOK(cuModuleLoadDataEx, 5, load_module_with_options)
HOOK(cuModuleLoadFatBinary, 2, load_module)
HOOK(cuLibraryLoadData, 8, load_library)
HOOK(cuLibraryLoadFromFile, 8, load_library_file)
HOOK(cuModuleGetFunction, 3, look_up_kernel)
HOOK(cuLibraryGetKernel, 3, look_up_kernel)
HOOK(cuLibraryGetModule, 2, get_module)
HOOK(cuKernelGetFunction, 2, get_function)
HOOK(cuFuncSetAttribute, 3, set_function_attribute)
HOOK(cuKernelSetAttribute, 4, set_function_attribute)
HOOK(cuModuleUnload, 1, unload_module)
HOOK(cuLibraryUnload, 1, unload_module)

}  // namespace cuwarden::agent
