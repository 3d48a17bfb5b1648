#include "agent/modules/module_registry.h"

#include <fcntl.h>
#include <unistd.h>

#include <unordered_map>

#include "agent/modules/jit_linker.h"
#include "code/container/module_variables.h"

namespace cuwarden::agent {
namespace {

using code::ImageKind;

struct ModuleRegistry {
  std::mutex mutex;
  std::unordered_map<const void*, std::shared_ptr<ModuleImage>> by_handle;
  std::unordered_multimap<std::string, CUkernel> kernels_by_name;
  std::map<std::pair<const ModuleImage*, const Context*>, std::shared_ptr<const LoadedModule>> modules;
};

auto& module_registry = make_immortal<ModuleRegistry>();
constinit RetainedCode retained_code = RetainedCode::none;

}  // namespace

CUmodule query_function_module(CUfunction function) {
  CUmodule module = nullptr;
  if (DRIVER(cuFuncGetModule)(&module, function) == CUDA_SUCCESS) return module;
  if (DRIVER(cuKernelGetFunction)(&function, reinterpret_cast<CUkernel>(function)) != CUDA_SUCCESS) return nullptr;
  DRIVER(cuFuncGetModule)(&module, function);
  return module;
}

void save_kernel_cubin(Bytes cubin, Id kernel) {
  const std::string path = get_process().stem + '.' + std::to_string(kernel) + trace::kCubinSuffix;
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return;
  if (write(file, cubin.data(), cubin.size()) != std::ssize(cubin)) unlink(path.c_str());
  close(file);
}

void retain_module_code(RetainedCode level) { retained_code = std::max(retained_code, level); }

bool is_module_code_retained() { return retained_code != RetainedCode::none; }

ModuleImage::ModuleImage(Bytes image) {
  const bool retains_cubins = retained_code == RetainedCode::ptx_and_cubins;
  const ImageKind kind = code::get_image_kind(image);
  if (kind == ImageKind::ptx || (kind == ImageKind::cubin && retains_cubins)) image_.assign(image.begin(), image.end());
  for (const code::FatbinEntry& entry : code::parse_fatbin_entries(image)) {
    const auto could_run = [&](int sm) { return sm / 10 == entry.sm / 10; };
    if (entry.kind == ImageKind::ptx || (retains_cubins && std::ranges::any_of(get_architectures(), could_run))) {
      code::append_entry(image_, entry);
    }
  }
  entries_ = code::parse_fatbin_entries(image_);
}

const code::KernelIndex* ModuleImage::get_machine_code(int gpu_sm) {
  const std::lock_guard lock(mutex_);
  const auto [position, is_new] = machine_code_by_sm_.try_emplace(gpu_sm);
  auto& [buffer, kernel_index] = position->second;
  if (is_new && !image_.empty()) {
    const ImageKind kind = code::get_image_kind(image_);
    const code::FatbinEntry* entry = code::select_entry(entries_, ImageKind::cubin, gpu_sm);
    const CUjitInputType type = kind == ImageKind::ptx ? CU_JIT_INPUT_PTX : CU_JIT_INPUT_FATBINARY;
    if (kind != ImageKind::cubin)
      buffer =
          entry != nullptr ? code::decompress_entry(*entry).value_or(code::Buffer()) : link_cubin(image_, type, {});
    if (const auto cubin = code::Cubin::parse_image(kind == ImageKind::cubin ? image_ : buffer))
      kernel_index.emplace(*cubin);
  }
  return kernel_index ? &*kernel_index : nullptr;
}

void ModuleImage::visit_ptx(int gpu_sm, int ptx_sm, const std::function<void(const PtxItems&)>& visit) {
  if (code::get_image_kind(image_) == ImageKind::cubin) return;
  const code::FatbinEntry* entry = nullptr;
  if (!entries_.empty()) {
    // PTX for another architecture may have taken another #if, and compute something else.
    entry = code::select_entry(entries_, ImageKind::ptx, std::min(gpu_sm, ptx_sm));
    if (entry == nullptr || entry->sm != ptx_sm) return;
  }
  const std::lock_guard lock(mutex_);
  ParsedPtx& module = ptx_by_entry_[entry];
  if (module.items.empty()) {
    if (entry != nullptr) module.text = code::decompress_entry(*entry).value_or(code::Buffer());
    module.items = code::ptx::parse_declarations(code::get_text(entry != nullptr ? module.text : image_));
  }
  visit(module.items);
}

void register_module_image(const void* handle, std::shared_ptr<ModuleImage> module_image) {
  const std::lock_guard lock(module_registry.mutex);
  module_registry.by_handle[handle] = std::move(module_image);
}

void inherit_module_image(const void* handle, const void* parent) {
  if (is_module_code_retained()) register_module_image(handle, find_module_image(parent));
}

std::shared_ptr<ModuleImage> find_module_image(const void* handle) {
  const std::lock_guard lock(module_registry.mutex);
  const auto found = module_registry.by_handle.find(handle);
  return found != module_registry.by_handle.end() ? found->second : nullptr;
}

void register_library_kernel(CUkernel kernel, const char* name) {
  if (!is_module_code_retained()) return;
  const std::lock_guard lock(module_registry.mutex);
  const auto [first, last] = module_registry.kernels_by_name.equal_range(name);
  if (std::none_of(first, last, [&](const auto& entry) { return entry.second == kernel; }))
    module_registry.kernels_by_name.emplace(name, kernel);
}

std::shared_ptr<ModuleImage> find_function_image(CUfunction function, const std::string& name) {
  if (auto image = find_module_image(function)) return image;
  std::vector<CUkernel> kernels;
  std::unique_lock lock(module_registry.mutex);
  const auto [first, last] = module_registry.kernels_by_name.equal_range(name);
  for (auto entry = first; entry != last; ++entry) kernels.push_back(entry->second);
  lock.unlock();
  const auto has_function = [&](CUkernel kernel) {
    CUfunction candidate = nullptr;
    return DRIVER(cuKernelGetFunction)(&candidate, kernel) == CUDA_SUCCESS && candidate == function;
  };
  const auto kernel = std::ranges::find_if(kernels, has_function);
  inherit_module_image(function,
                       kernel != kernels.end() ? static_cast<const void*>(*kernel) : query_function_module(function));
  return find_module_image(function);
}

std::vector<const void*> unregister_module(const void* handle) {
  const std::shared_ptr<ModuleImage> module_image = find_module_image(handle);
  std::vector<const void*> handles;
  if (!module_image) return handles;
  const std::lock_guard lock(module_registry.mutex);
  std::erase_if(module_registry.by_handle, [&](const auto& entry) {
    if (entry.second == module_image) handles.push_back(entry.first);
    return entry.second == module_image;
  });
  std::erase_if(module_registry.kernels_by_name,
                [&](const auto& entry) { return !module_registry.by_handle.contains(entry.second); });
  return handles;
}

std::shared_ptr<const LoadedModule> get_loaded_module(const std::shared_ptr<ModuleImage>& module_image,
                                                      const code::Cubin& cubin, CUfunction function,
                                                      const Context& context) {
  const std::pair key(module_image.get(), &context);
  if (const std::lock_guard lock(module_registry.mutex); module_registry.modules.contains(key)) {
    if (const auto& known = module_registry.modules[key]; !is_module_unloaded(known)) return known;
  }
  LoadedModule module{module_image, &context};
  CUmodule handle = query_function_module(function);
  for (const code::Variable& variable : code::list_variables(cubin)) {
    GlobalVariable global{.name = std::string(variable.name), .managed = variable.is_managed};
    CUdeviceptr address = 0;
    const bool found = DRIVER(cuModuleGetGlobal)(&address, &global.size, handle, global.name.c_str()) == CUDA_SUCCESS;
    global.address = address;
    module.has_all_globals &= found;
    if (found) module.globals.push_back(std::move(global));
  }
  const std::lock_guard lock(module_registry.mutex);
  return module_registry.modules[key] = std::make_shared<const LoadedModule>(std::move(module));
}

std::vector<std::shared_ptr<const LoadedModule>> list_loaded_modules(const Context& context) {
  const std::lock_guard lock(module_registry.mutex);
  std::erase_if(module_registry.modules, [](const auto& entry) { return is_module_unloaded(entry.second); });
  std::vector<std::shared_ptr<const LoadedModule>> modules;
  for (const auto& [key, module] : module_registry.modules) {
    if (module->context == &context) modules.push_back(module);
  }
  return modules;
}

}  // namespace cuwarden::agent
