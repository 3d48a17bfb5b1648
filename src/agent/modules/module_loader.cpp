#include "agent/modules/module_loader.h"

#include <filesystem>
#include <fstream>

#include "agent/modules/module_registry.h"

namespace cuwarden::agent {
namespace {

bool is_image_needed() {
  return is_module_code_retained() || !ToolSet::get_subscribers(ToolDomain::module_loads).empty();
}

// The result ends in a NUL, which PTX needs. It is empty if `path` cannot be read; the driver reports that error.
code::Buffer read_image(const char* path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path != nullptr ? path : "", error);
  if (error || size > code::kMaxDecompressedBytes) return {};
  code::Buffer bytes(size + 1);
  return std::ifstream(path).read(reinterpret_cast<char*>(bytes.data()), size) ? bytes : code::Buffer();
}

template <class Handle>
CUresult load_image(Call& call, Handle* handle, Bytes image, const JitOptions& options, const auto& load_replacement) {
  if (image.empty() || (options.count != 0 && (options.names == nullptr || options.values == nullptr))) {
    return call.forward_to_driver();
  }
  const auto module_image = is_module_code_retained() ? std::make_shared<ModuleImage>(image) : nullptr;
  const CUresult result =
      ToolSet::get_subscribers(ToolDomain::module_loads)
          .call_chain([&](Tool& tool, const LoadImage& next,
                          Bytes current) { return tool.load_module(current, options, next); },
                      [&](Bytes last) {
                        return last.data() == image.data() ? call.forward_to_driver() : load_replacement(last.data());
                      },
                      image);
  if (result == CUDA_SUCCESS && module_image) register_module_image(*handle, module_image);
  return result;
}

CUresult load_as_module(Call& call, CUmodule* module, Bytes image, const JitOptions& jit) {
  return load_image(call, module, image, jit, [&](const void* replacement) {
    return DRIVER(cuModuleLoadDataEx)(module, replacement, jit.count, jit.names, jit.values);
  });
}

// The program may declare that it preserves its image. A rewritten image is temporary, so the driver must copy it.
CUresult load_as_library(Call& call, CUlibrary* library, Bytes image, const JitOptions& jit,
                         const CUlibraryOption* names, void** values, unsigned count) {
  std::vector<CUlibraryOption> kept_names;
  std::vector<void*> kept_values;
  for (unsigned index = 0; names != nullptr && index < count; ++index) {
    if (names[index] == CU_LIBRARY_BINARY_IS_PRESERVED) continue;
    kept_names.push_back(names[index]);
    kept_values.push_back(values != nullptr ? values[index] : nullptr);
  }
  return load_image(call, library, image, jit, [&](const void* replacement) {
    return DRIVER(cuLibraryLoadData)(library, replacement, jit.names, jit.values, jit.count, kept_names.data(),
                                     kept_values.data(), kept_names.size());
  });
}

}  // namespace

CUresult load_module(Call& call, CUmodule* module, const void* image) {
  return load_module_with_options(call, module, image, 0, nullptr, nullptr);
}

CUresult load_module_with_options(Call& call, CUmodule* module, const void* image, unsigned count, CUjit_option* names,
                                  void** values) {
  return is_image_needed() ? load_as_module(call, module, code::get_image_bytes(image), {count, names, values})
                           : call.forward_to_driver();
}

CUresult load_module_file(Call& call, CUmodule* module, const char* path) {
  return is_image_needed() ? load_as_module(call, module, read_image(path), {}) : call.forward_to_driver();
}

CUresult load_library(Call& call, CUlibrary* library, const void* image, CUjit_option* jit_names, void** jit_values,
                      unsigned jit_count, CUlibraryOption* names, void** values, unsigned count) {
  if (!is_image_needed()) return call.forward_to_driver();
  return load_as_library(call, library, code::get_image_bytes(image), {jit_count, jit_names, jit_values}, names, values,
                         count);
}

CUresult load_library_file(Call& call, CUlibrary* library, const char* path, CUjit_option* jit_names, void** jit_values,
                           unsigned jit_count, CUlibraryOption* names, void** values, unsigned count) {
  if (!is_image_needed()) return call.forward_to_driver();
  return load_as_library(call, library, read_image(path), {jit_count, jit_names, jit_values}, names, values, count);
}

}  // namespace cuwarden::agent
