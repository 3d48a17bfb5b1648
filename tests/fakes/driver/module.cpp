// Modules, libraries and launches. Every module contains all registered kernels, regardless of its image.
#include <elf.h>

#include <fstream>
#include <iterator>

#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

// A library is a module too, and a CUkernel is a function that some calls reject.
struct CUfunc_st {
  const Kernel* kernel;
  CUmodule module;
  bool is_kernel_handle;
};

struct CUmod_st {
  std::string image;
  std::map<std::pair<const Kernel*, bool>, CUfunc_st> functions;
};

namespace {

size_t get_image_size(const char* image) {
  if (std::strncmp(image, ELFMAG, SELFMAG) == 0) {
    const auto& elf = *reinterpret_cast<const Elf64_Ehdr*>(image);
    return std::max(elf.e_shoff + elf.e_shnum * elf.e_shentsize, elf.e_phoff + elf.e_phnum * elf.e_phentsize);
  }
  const bool is_fatbin = std::strncmp(image, "\x50\xed\x55\xba", 4) == 0;
  return is_fatbin ? 16 + *reinterpret_cast<const uint64_t*>(image + 8) : std::strlen(image);
}

CUmodule load_module(const void* image) {
  throw_unless(image != nullptr);
  const auto* bytes = static_cast<const char*>(image);
  const bool is_wrapper = std::strncmp(bytes, "\xb1\x43\x62\x46", 4) == 0;
  if (is_wrapper) bytes = static_cast<const char* const*>(image)[1];
  return new CUmod_st{{bytes, get_image_size(bytes)}};
}

CUfunction get_function_handle(CUmodule module, const Kernel* kernel, bool as_kernel) {
  return &module->functions.try_emplace({kernel, as_kernel}, CUfunc_st{kernel, module, as_kernel}).first->second;
}

// Returns a copy of `kernel` named `symbol`, such as _Z5emptyILi7EEvv for `empty`.
const Kernel* get_template_instance(const std::string& symbol, const Kernel& kernel) {
  static auto& instances = *new std::map<std::string, Kernel>;
  auto& [name, instance] = *instances.try_emplace(symbol, kernel).first;
  instance.name = name.c_str();
  return &instance;
}

CUfunction find_function(CUmodule module, const std::string& symbol, bool as_kernel) {
  char* rest = nullptr;
  const size_t length = symbol.starts_with("_Z") ? std::strtoul(&symbol[2], &rest, 10) : 0;
  const bool is_template = length != 0 && length < std::strlen(rest) && rest[length] == 'I';
  const std::string name = is_template ? std::string(rest, length) : symbol;
  const std::string mangled = "_Z" + std::to_string(name.size()) + name;
  const auto found = std::ranges::find_if(Kernel::get_registry(), [&](const Kernel* kernel) {
    return name == kernel->name || std::string_view(kernel->name).starts_with(mangled);
  });
  throw_unless(found != Kernel::get_registry().end(), CUDA_ERROR_NOT_FOUND);
  return get_function_handle(module, is_template ? get_template_instance(symbol, **found) : *found, as_kernel);
}

const CUfunc_st& resolve_handle(CUfunction function) {
  throw_unless(function != nullptr && !function->is_kernel_handle, CUDA_ERROR_INVALID_HANDLE);
  return *function;
}

const CUfunc_st& resolve_handle(CUkernel kernel) {
  const auto* function = reinterpret_cast<CUfunction>(kernel);
  throw_unless(function != nullptr && function->is_kernel_handle, CUDA_ERROR_INVALID_HANDLE);
  return *function;
}

void get_parameter_info(const Kernel& kernel, size_t index, size_t* offset, size_t* size) {
  throw_unless(index < kernel.parameters.size());
  set_output(offset, kernel.parameters[index].offset);
  set_output(size, kernel.parameters[index].size);
}

std::vector<std::byte> pack_arguments(const Kernel& kernel, void** values, void** extra) {
  std::vector<std::byte> bytes(kernel.argument_bytes);
  throw_unless(bytes.empty() || (values == nullptr) != (extra == nullptr));
  for (; extra != nullptr && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) std::memcpy(bytes.data(), extra[1], bytes.size());
  }
  for (size_t i = 0; values != nullptr && i < kernel.parameters.size(); ++i) {
    std::memcpy(&bytes[kernel.parameters[i].offset], values[i], kernel.parameters[i].size);
  }
  return bytes;
}

// While $FAKE_SYSTEM/faulty-N exists, every kernel on GPU N fails with the error code in it, or hangs if it is empty.
void fail_if_gpu_faulty(const Launch& launch) {
  const char* system_directory = std::getenv("FAKE_SYSTEM");
  if (system_directory == nullptr) return;
  std::ifstream file(system_directory + ("/faulty-" + std::to_string(launch.gpu)));
  if (!file) return;
  if (int error = 0; file >> error) throw Fault{static_cast<CUresult>(error)};
  launch.run_for(std::chrono::seconds(15));
}

}  // namespace

namespace cuwarden::fake {

std::vector<const Kernel*>& Kernel::get_registry() {
  static auto& kernels = *new std::vector<const Kernel*>;
  return kernels;
}

Node make_kernel_node(const CUDA_KERNEL_NODE_PARAMS& p) {
  CUfunction function = p.func != nullptr ? p.func : reinterpret_cast<CUfunction>(p.kern);
  throw_unless(function != nullptr, CUDA_ERROR_INVALID_HANDLE);
  const uint64_t threads = uint64_t{p.blockDimX} * p.blockDimY * p.blockDimZ;
  throw_unless(threads > 0 && threads <= 1024 && p.gridDimX > 0 && p.gridDimY > 0 && p.gridDimZ > 0);
  throw_unless(p.gridDimY <= 65535 && p.gridDimZ <= 65535);
  Context& context = get_current_context();
  const Launch launch{function->kernel,
                      &context,
                      get_gpu(context.device).index,
                      &function->module->image,
                      {p.gridDimX, p.gridDimY, p.gridDimZ},
                      {p.blockDimX, p.blockDimY, p.blockDimZ},
                      p.sharedMemBytes,
                      pack_arguments(*function->kernel, p.kernelParams, p.extra)};
  const auto run_kernel = [launch, body = launch.kernel->body] {
    fail_if_gpu_faulty(launch);
    body(launch);
  };
  return {CU_GRAPH_NODE_TYPE_KERNEL,
          {Work::Engine::compute, run_kernel},
          get_function_handle(function->module, function->kernel, false),
          launch};
}

}  // namespace cuwarden::fake

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return run_in_context([&](Context&) { *module = load_module(image); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned /*count*/, CUjit_option* /*options*/,
                            void** /*values*/) {
  return run_in_context([&](Context&) { *module = load_module(image); });
}

CUresult cuModuleLoadFatBinary(CUmodule* module, const void* image) { return cuModuleLoadData(module, image); }

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  return cuModuleLoadData(module, std::string(std::istreambuf_iterator<char>(file), {}).c_str());
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* /*jit_options*/, void** /*jit_values*/,
                           unsigned /*jit_count*/, CUlibraryOption* /*options*/, void** /*values*/,
                           unsigned /*count*/) {
  return run_entry_point([&] { *library = reinterpret_cast<CUlibrary>(load_module(image)); });
}

CUresult cuModuleUnload(CUmodule /*module*/) {
  return run_in_context([](Context&) {});
}
CUresult cuLibraryUnload(CUlibrary /*library*/) {
  return run_entry_point([] {});
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  return run_in_context([&](Context&) { *module = reinterpret_cast<CUmodule>(library); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return run_in_context([&](Context&) { *function = find_function(module, name, false); });
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return run_entry_point(
      [&] { *kernel = reinterpret_cast<CUkernel>(find_function(reinterpret_cast<CUmodule>(library), name, true)); });
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return run_in_context([&](Context&) {
    *function = get_function_handle(resolve_handle(kernel).module, resolve_handle(kernel).kernel, false);
  });
}

CUresult cuFuncGetModule(CUmodule* module, CUfunction function) {
  return run_entry_point([&] { *module = resolve_handle(function).module; });
}
CUresult cuKernelGetLibrary(CUlibrary* library, CUkernel kernel) {
  return run_entry_point([&] { *library = reinterpret_cast<CUlibrary>(resolve_handle(kernel).module); });
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  return run_entry_point([&] { *name = resolve_handle(function).kernel->name; });
}
CUresult cuKernelGetName(const char** name, CUkernel kernel) {
  return run_entry_point([&] { *name = resolve_handle(kernel).kernel->name; });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
  return run_entry_point([&] { get_parameter_info(*resolve_handle(function).kernel, index, offset, size); });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
  return run_entry_point([&] { get_parameter_info(*resolve_handle(kernel).kernel, index, offset, size); });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction /*function*/) {
  return run_entry_point([&] { *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0; });
}

CUresult cuFuncSetAttribute(CUfunction /*function*/, CUfunction_attribute /*attribute*/, int /*value*/) {
  return run_entry_point([] {});
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction /*function*/, int threads,
                                                     size_t /*shared*/) {
  return run_entry_point([&] { *blocks = std::min(32, 2048 / threads); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void** values,
                        void** extra) {
  return run_in_context([&](Context&) {
    submit_node(find_stream(stream),
                make_kernel_node({function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, values, extra}));
  });
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                   CUstream stream, void** values) {
  return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, values, nullptr);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** values, void** extra) {
  return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                        c->sharedMemBytes, c->hStream, values, extra);
}
