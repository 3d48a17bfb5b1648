#include "agent/runtime/kernels.h"

#include <mutex>
#include <unordered_map>

#include "agent/runtime/peers.h"

namespace cuwarden::agent {
namespace {

constexpr int kFirstDriverWithNames = 12030;

struct KernelRegistry {
  std::mutex mutex;
  std::unordered_map<CUfunction, const Kernel*> by_handle;
  std::unordered_map<uint64_t, const Kernel*> by_description;  // outlives unloads, so that counts continue
  std::unordered_map<const void*, std::string> name_by_handle;
  trace::KernelEntry unknown_counts{};
  Kernel unknown{.counts = &unknown_counts};
};

auto& kernel_registry = make_immortal<KernelRegistry>();

Kernel query_kernel(CUfunction handle) {
  auto* const as_kernel = reinterpret_cast<CUkernel>(handle);
  const char* name = "";
  const bool is_function = DRIVER(cuFuncGetName)(&name, handle) == CUDA_SUCCESS;
  if (!is_function && DRIVER(cuKernelGetName)(&name, as_kernel) != CUDA_SUCCESS) return {};
  Kernel kernel{.name = name};
  for (size_t offset = 0, size = 0;; kernel.parameters.push_back({uint32_t(offset), uint32_t(size)})) {
    const size_t index = kernel.parameters.size();
    const CUresult found = is_function ? DRIVER(cuFuncGetParamInfo)(handle, index, &offset, &size)
                                       : DRIVER(cuKernelGetParamInfo)(as_kernel, index, &offset, &size);
    if (found != CUDA_SUCCESS) return kernel;
    kernel.argument_bytes = std::min(offset + size, trace::kMaxArgumentBytes);
  }
}

}  // namespace

const Kernel* register_kernel(CUfunction handle) {
  if (handle == nullptr) return &kernel_registry.unknown;
  if (const std::lock_guard lock(kernel_registry.mutex); kernel_registry.by_handle.contains(handle))
    return kernel_registry.by_handle[handle];
  Kernel kernel = query_kernel(handle);

  const std::lock_guard lock(kernel_registry.mutex);
  if (const auto name = kernel_registry.name_by_handle.find(handle); name != kernel_registry.name_by_handle.end())
    kernel.name = name->second;
  const Bytes parameters = std::as_bytes(std::span(kernel.parameters));
  uint64_t hash = mix_hash(to_address(handle), std::hash<std::string_view>()(kernel.name));
  for (const auto [offset, size] : kernel.parameters) hash = mix_hash(hash, uint64_t{offset} << 32 | size);
  if (!kernel_registry.by_description.contains(hash)) {
    const trace::KernelEntry entry{.parameter_count = kernel.parameters.size()};
    kernel.id = get_process().trace.append_definition(
        trace::EntryKind::kernel, {get_object_bytes(entry), parameters, get_string_bytes(kernel.name)});
    if (kernel.id == 0) return &kernel_registry.unknown;
    kernel.counts = &get_process().trace.get_kernel_entry(kernel.id);
    kernel.name = get_process().trace.get_kernel_name(kernel.id);
    kernel_registry.by_description[hash] = new Kernel(std::move(kernel));
  }
  const Kernel* known = kernel_registry.by_description[hash];
  if (known->name.find("nccl") != std::string::npos || known->name.find("nvshmem") != std::string::npos) record_peers();
  return kernel_registry.by_handle[handle] = known;
}

void set_kernel_name(const void* handle, const char* name) {
  if (get_process().header.driver_version >= kFirstDriverWithNames) return;
  const std::lock_guard lock(kernel_registry.mutex);
  kernel_registry.name_by_handle[handle] = name;
}

void copy_kernel_name(const void* handle, const void* other) {
  if (get_process().header.driver_version >= kFirstDriverWithNames) return;
  const std::lock_guard lock(kernel_registry.mutex);
  kernel_registry.name_by_handle[handle] = kernel_registry.name_by_handle[other];
}

void invalidate_kernel_handles() {
  const std::lock_guard lock(kernel_registry.mutex);
  if (kernel_registry.by_handle.empty()) return;
  kernel_registry.by_handle = {};
  ++kernels_epoch;
}

}  // namespace cuwarden::agent
