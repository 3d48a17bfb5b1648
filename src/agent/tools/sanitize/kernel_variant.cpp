#include "agent/tools/sanitize/kernel_variant.h"

#include <cxxabi.h>
#include <regex.h>

#include "agent/modules/jit_linker.h"
#include "agent/tools/sanitize/state.h"
#include "agent/wait/idle_context.h"
#include "core/round_up.h"

namespace cuwarden::agent::sanitize {
namespace {

using trace::UncheckedReason;

// Under the state's lock.
struct VariantKey {
  const void* function;
  const Context* context;
  bool checks_index_overflow;

  explicit VariantKey(const VariantRequest& request)
      : function(request.function), context(&request.context), checks_index_overflow(request.checks_index_overflow) {}
  auto operator<=>(const VariantKey&) const = default;
};
auto& variants = make_immortal<std::map<VariantKey, VariantResult>>();

// Each is recorded once, since failures are forgotten at each unload and the trace's log is finite.
auto& unchecked_kernels = make_immortal<std::set<std::pair<Id, UncheckedReason>>>();

// A module of the program may have thousands of string literals, and each variant refers to all.
struct VariableCache {
  std::mutex mutex;
  std::weak_ptr<ModuleImage> image;
  CUmodule module = nullptr;
  std::unordered_map<std::string_view, std::optional<uint64_t>> addresses;
};
auto& variable_caches = make_immortal<std::map<CUmodule, std::shared_ptr<VariableCache>>>();

std::shared_ptr<VariableCache> get_variable_cache(CUmodule module, const std::shared_ptr<ModuleImage>& image) {
  const std::lock_guard lock(get_state().mutex);
  std::shared_ptr<VariableCache>& cache = variable_caches[module];
  if (!cache || cache->image.lock() != image) {
    cache = std::make_shared<VariableCache>();
    cache->image = image;
    cache->module = module;
  }
  return cache;
}

std::optional<uint64_t> resolve_variable(VariableCache& cache, std::string_view name) {
  const std::lock_guard lock(cache.mutex);
  const auto [position, is_new] = cache.addresses.try_emplace(name);
  CUdeviceptr address = 0;
  if (is_new && DRIVER(cuModuleGetGlobal)(&address, nullptr, cache.module, std::string(name).c_str()) == CUDA_SUCCESS)
    position->second = address;
  return position->second;
}

bool is_kernel_selected(std::string_view kernel_name) {
  const std::string pattern(get_process().settings.sanitize_kernels.get_view());
  regex_t expression;
  if (pattern.empty() || regcomp(&expression, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0) return true;
  const std::string name(kernel_name);
  const std::unique_ptr<char, decltype(&free)> demangled(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                         &free);
  const auto matches_filter = [&](const char* text) {
    return text != nullptr && regexec(&expression, text, 0, nullptr, 0) == 0;
  };
  const bool is_selected = matches_filter(name.c_str()) || matches_filter(demangled.get());
  regfree(&expression);
  return is_selected;
}

UncheckedReason to_unchecked_reason(code::RewriteError error) {
  using enum code::RewriteError;
  switch (error) {
    case unsupported_architecture: return UncheckedReason::unsupported_architecture;
    case function_addresses: return UncheckedReason::device_launch;
    case no_registers:
    case no_parameter_space: return UncheckedReason::no_resources;
    default: return UncheckedReason::unsupported_code;
  }
}

// A multiprocessor has 4 register files of 512 per lane, from which each warp takes a multiple of 8. The variant must
// keep as many warps resident: occupancy is speed, and blocks may wait for each other.
uint32_t compute_max_register_count(CUfunction original) {
  constexpr uint32_t kRegistersPerLane = 512, kGranularity = 8, kCountAtFullOccupancy = 32;
  const uint32_t count = std::max<uint32_t>(
      round_up(query_function_attribute(CU_FUNC_ATTRIBUTE_NUM_REGS, original), kGranularity), kCountAtFullOccupancy);
  return kRegistersPerLane / (kRegistersPerLane / count) / kGranularity * kGranularity;
}

bool bind_constants(KernelVariant& variant, const code::Cubin& cubin, CUmodule original_module) {
  if (!variant.code.reads_constant_variables) return true;
  const uint32_t section = cubin.find_section(".nv.constant3")->index;
  for (uint32_t index = 1; index < cubin.get_symbol_count(); ++index) {
    const Elf64_Sym symbol = cubin.get_symbol(index);
    if (symbol.st_shndx != section || ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT) continue;
    const std::string name(cubin.get_symbol_name(symbol));
    KernelVariant::ConstantCopy copy;
    // The program cannot change a constant that it cannot name.
    if (DRIVER(cuModuleGetGlobal)(&copy.source, &copy.size, original_module, name.c_str()) != CUDA_SUCCESS) continue;
    if (DRIVER(cuModuleGetGlobal)(&copy.destination, nullptr, variant.module, name.c_str()) != CUDA_SUCCESS)
      return false;
    variant.constant_copies.push_back(copy);
  }
  return true;
}

VariantResult build_variant(const VariantRequest& request) {
  const std::string name(request.kernel.name);
  if (!is_kernel_selected(name)) return std::unexpected(UncheckedReason::not_selected);
  if (name.contains("ncclDevKernel") || name.contains("ncclKernel") || name.contains("nvshmemi_"))
    return std::unexpected(UncheckedReason::communication);

  auto variant = std::make_shared<KernelVariant>();
  variant->context = &request.context;
  variant->original = request.function;
  CUmodule original_module = nullptr;
  if (DRIVER(cuFuncGetModule)(&original_module, request.function) != CUDA_SUCCESS) {
    DRIVER(cuKernelGetFunction)(&variant->original, reinterpret_cast<CUkernel>(request.function));
    original_module = query_function_module(variant->original);
  }
  variant->image = find_function_image(request.function, name);
  const code::KernelIndex* index =
      variant->image ? variant->image->get_machine_code(query_architecture(request.context.device)) : nullptr;
  const code::Function* kernel = index != nullptr ? index->find_kernel(name) : nullptr;
  if (kernel == nullptr || original_module == nullptr) return std::unexpected(UncheckedReason::no_code);
  const code::Cubin& cubin = index->get_cubin();
  variant->original_cubin = cubin.get_bytes();

  const trace::SanitizerChecks checks = get_process().settings.sanitize;
  if (const std::lock_guard lock(get_state().mutex); checks.memory && index->imports_malloc())
    get_counters().device_heap_processes = 1;
  if (!wait_for_idle_context(request.context)) return std::unexpected(UncheckedReason::gpu_busy);
  const auto cache = get_variable_cache(original_module, variant->image);
  auto checked =
      code::build_checked_kernel(cubin, *kernel,
                                 {query_architecture(request.context.device),
                                  compute_max_register_count(variant->original),
                                  {checks.memory, checks.uninit, request.checks_index_overflow}},
                                 [&](std::string_view variable) { return resolve_variable(*cache, variable); });
  if (!checked) return std::unexpected(to_unchecked_reason(checked.error()));
  variant->code = std::move(*checked);

  if (const std::lock_guard lock(get_state().mutex);
      ProbeMemory* memory = get_state().get_probe_memory(request.context))
    variant->site_counters = memory->allocate_counters(variant->code.sites.size());
  if (variant->site_counters == 0) return std::unexpected(UncheckedReason::no_resources);
  if (DRIVER(cuModuleLoadData)(&variant->module, std::exchange(variant->code.cubin, {}).data()) != CUDA_SUCCESS)
    return std::unexpected(UncheckedReason::driver_error);
  if (DRIVER(cuModuleGetFunction)(&variant->function, variant->module, name.c_str()) != CUDA_SUCCESS ||
      !bind_constants(*variant, cubin, original_module)) {
    DRIVER(cuModuleUnload)(variant->module);
    return std::unexpected(UncheckedReason::driver_error);
  }
  return variant;
}

std::optional<VariantResult> find_variant(const VariantRequest& request) {
  const std::lock_guard lock(get_state().mutex);
  const auto found = variants.find(VariantKey(request));
  return found != variants.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace

bool KernelVariant::update_attributes() {
  const uint64_t epoch = function_attributes_epoch.load(std::memory_order_acquire);
  if (attributes_epoch == epoch) return true;
  for (const auto attribute :
       {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE}) {
    const int value = query_function_attribute(attribute, original);
    if (value != query_function_attribute(attribute, function) &&
        DRIVER(cuFuncSetAttribute)(function, attribute, value) != CUDA_SUCCESS)
      return false;
  }
  attributes_epoch = epoch;
  return true;
}

bool KernelVariant::update_constants(CUstream stream) const {
  return std::ranges::all_of(constant_copies, [&](const ConstantCopy& copy) {
    return DRIVER(cuMemcpyDtoDAsync)(copy.destination, copy.source, copy.size, stream) == CUDA_SUCCESS;
  });
}

bool is_variant_cached(const VariantRequest& request) { return find_variant(request).has_value(); }

// Two threads may build the same variant. Loading can block, so neither waits for the other.
VariantResult get_kernel_variant(const VariantRequest& request) {
  if (auto known = find_variant(request)) return std::move(*known);
  const ScopedRelaxedCaptureMode relaxed;
  const uint64_t start = read_monotonic_clock();
  VariantResult result = build_variant(request);
  if (!result && result.error() == UncheckedReason::gpu_busy) return result;
  const std::lock_guard lock(get_state().mutex);
  get_counters().instrumentation_time += read_monotonic_clock() - start;
  const auto [position, is_new] = variants.try_emplace(VariantKey(request), result);
  if (is_new && result) ++get_counters().instrumented_kernels;
  if (is_new && !result && result.error() != UncheckedReason::not_selected &&
      unchecked_kernels.emplace(request.kernel.id, result.error()).second)
    get_process().trace.add_diagnostic(trace::UncheckedKernel{request.kernel.id, result.error()});
  return position->second;
}

void unload_variants(std::span<const void* const> handles) {
  std::vector<std::shared_ptr<KernelVariant>> unloaded;
  std::unique_lock lock(get_state().mutex);
  std::erase_if(variants, [&](const auto& entry) {
    const bool is_unloaded = std::ranges::contains(handles, entry.first.function);
    if (is_unloaded && entry.second) unloaded.push_back(*entry.second);
    // A function without code may be the module's too.
    return is_unloaded || (!entry.second && entry.second.error() == UncheckedReason::no_code);
  });
  lock.unlock();
  for (const auto& variant : unloaded) {
    const ScopedContext current(variant->context->handle);
    DRIVER(cuModuleUnload)(variant->module);
  }
}

void drop_variants(const Context& context) {
  const std::lock_guard lock(get_state().mutex);
  std::erase_if(variants, [&](const auto& entry) { return entry.first.context == &context; });
  variable_caches.clear();
}

}  // namespace cuwarden::agent::sanitize
