#include "agent/tools/verify/kernel_info.h"

#include <set>

#include "agent/modules/jit_linker.h"
#include "agent/tools/verify/sampler.h"
#include "code/sass/instruction.h"

namespace cuwarden::agent::verify {
namespace {

struct KernelInfoRegistry {
  std::mutex mutex;
  std::map<std::pair<const Kernel*, const Context*>, std::shared_ptr<KernelInfo>> kernels;
  std::set<const Context*> contexts_with_heap;
};

auto& kernel_info_registry = make_immortal<KernelInfoRegistry>();

std::shared_ptr<KernelInfo> analyze_kernel(const Launch& launch, const Context& context) {
  auto kernel_info = std::make_shared<KernelInfo>();
  const std::shared_ptr<ModuleImage> source = find_module_image(launch.function);
  const std::optional<KernelCode> code = source ? find_kernel_code(*source, launch.kernel.name, context) : std::nullopt;
  if (!code) return kernel_info;
  kernel_info->properties = code::compute_kernel_properties(code->module, code->function);
  // NCCL counts its attempts only to check an abort flag periodically, and one of its kernels is usually queued.
  if (launch.kernel.name.find("ncclDevKernel") != std::string::npos) kernel_info->properties.can_time_out = false;
  for (const auto [offset, size] : code->module.list_parameters(code->function))
    kernel_info->argument_bytes = offset + size;
  const ScopedRelaxedCaptureMode relaxed;
  kernel_info->module = get_loaded_module(source, code->module.get_cubin(), launch.function, context);
  return kernel_info;
}

}  // namespace

std::optional<KernelCode> find_kernel_code(ModuleImage& source, std::string_view kernel, const Context& context) {
  const code::KernelIndex* module = source.get_machine_code(query_architecture(context.device));
  // The decoder would see no atomics, nor anything else, in an older or newer GPU's code.
  if (module == nullptr || !code::can_decode(module->get_cubin().get_sm())) return std::nullopt;
  const code::Function* function = module->find_kernel(kernel);
  return function != nullptr ? std::optional(KernelCode{*module, *function}) : std::nullopt;
}

std::shared_ptr<KernelInfo> get_kernel_info(const Launch& launch, const Context& context) {
  const std::pair key(&launch.kernel, &context);
  if (const std::lock_guard lock(kernel_info_registry.mutex); kernel_info_registry.kernels.contains(key)) {
    if (const auto& known = kernel_info_registry.kernels[key]; !is_module_unloaded(known->module)) return known;
  }
  const uint64_t start = read_monotonic_clock();
  const std::shared_ptr<KernelInfo> kernel_info = analyze_kernel(launch, context);
  charge_check_time(read_monotonic_clock() - start);
  const std::lock_guard lock(kernel_info_registry.mutex);
  if (kernel_info->properties.uses_device_heap) kernel_info_registry.contexts_with_heap.insert(&context);
  return kernel_info_registry.kernels[key] = kernel_info;
}

bool is_device_heap_used(const Context& context) {
  const std::lock_guard lock(kernel_info_registry.mutex);
  return kernel_info_registry.contexts_with_heap.contains(&context);
}

}  // namespace cuwarden::agent::verify
