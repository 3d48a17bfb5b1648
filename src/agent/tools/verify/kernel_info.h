// What is known of each kernel that was launched: its code, and the variables of its module.
#pragma once

#include <memory>

#include "agent/modules/module_registry.h"
#include "agent/runtime/launch.h"
#include "code/analysis/kernel_properties.h"

namespace cuwarden::agent::verify {

struct KernelInfo {
  std::shared_ptr<const LoadedModule> module;  // null if the code could not be read
  code::KernelProperties properties;
  size_t argument_bytes = 0;
  uint64_t round = 0;  // the sampler's
  std::atomic<bool> has_timed_out = false;
  std::atomic<bool> reported = false;
};

// The context must be current.
std::shared_ptr<KernelInfo> get_kernel_info(const Launch& launch, const Context& context);

// Whether a kernel that can call malloc was launched. The address of its heap is unknown.
bool is_device_heap_used(const Context& context);

// Views into a ModuleImage.
struct KernelCode {
  const code::KernelIndex& module;
  const code::Function& function;
};
std::optional<KernelCode> find_kernel_code(ModuleImage& source, std::string_view kernel, const Context& context);

}  // namespace cuwarden::agent::verify
