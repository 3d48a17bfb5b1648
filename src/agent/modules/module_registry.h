// The code and the global variables of each module, library and kernel, for tools that ask to retain them.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "agent/runtime/streams.h"
#include "code/analysis/kernel_index.h"
#include "code/container/fatbin.h"
#include "code/ptx/parser.h"

namespace cuwarden::agent {

enum class RetainedCode { none, ptx, ptx_and_cubins };

// Call from Tool::configure(). The highest `level` that any tool requests applies.
void retain_module_code(RetainedCode level);
bool is_module_code_retained();

// A copy of the retained parts of an image. Each is decompressed at its first use.
class ModuleImage {
 public:
  using PtxItems = std::vector<code::ptx::Declaration>;

  explicit ModuleImage(Bytes image);

  // Calls `visit` under a lock with the PTX for architecture `ptx_sm`, from which a kernel's machine code came.
  // Does not call it if there is no such PTX.
  void visit_ptx(int gpu_sm, int ptx_sm, const std::function<void(const PtxItems&)>& visit);

  // The code that a GPU of architecture `gpu_sm` runs, or null. PTX is compiled for the current context.
  const code::KernelIndex* get_machine_code(int gpu_sm);

 private:
  struct ParsedPtx {
    code::Buffer text;
    PtxItems items;
  };

  struct MachineCode {
    code::Buffer cubin;  // unless that is the image
    std::optional<code::KernelIndex> kernel_index;
  };

  code::Buffer image_;
  std::mutex mutex_;
  std::map<const code::FatbinEntry*, ParsedPtx> ptx_by_entry_;
  std::vector<code::FatbinEntry> entries_;
  std::map<int, MachineCode> machine_code_by_sm_;
};

// A handle is a CUmodule, CUlibrary, CUfunction or CUkernel.
void register_module_image(const void* handle, std::shared_ptr<ModuleImage> module_image);
void inherit_module_image(const void* handle, const void* parent);
std::shared_ptr<ModuleImage> find_module_image(const void* handle);  // or null

void register_library_kernel(CUkernel kernel, const char* name);
// Also finds a function that the program never looked up, such as that of a graph's node. Its context must be current.
std::shared_ptr<ModuleImage> find_function_image(CUfunction function, const std::string& name);

// Returns the handles that belonged to the module or library, which are all removed.
std::vector<const void*> unregister_module(const void* handle);

// `function` may be a CUkernel, for which the result belongs to the current context. Null on failure.
CUmodule query_function_module(CUfunction function);

// Writes the session's file for a diagnostic that names an instruction of `kernel`, unless it exists.
void save_kernel_cubin(Bytes cubin, Id kernel);

struct GlobalVariable {
  std::string name;
  uint64_t address = 0;
  uint64_t size = 0;
  bool managed = false;
};

// A module, as it is loaded in one context.
struct LoadedModule {
  std::weak_ptr<ModuleImage> module_image;  // expires when the module is unloaded
  const Context* context = nullptr;
  std::vector<GlobalVariable> globals;
  bool has_all_globals = true;
};

inline bool is_module_unloaded(const std::shared_ptr<const LoadedModule>& module) {
  return module && module->module_image.expired();
}

// The module of `function` in `context`, which must be current. The first call resolves the variables of `cubin`.
std::shared_ptr<const LoadedModule> get_loaded_module(const std::shared_ptr<ModuleImage>& module_image,
                                                      const code::Cubin& cubin, CUfunction function,
                                                      const Context& context);

// The results of get_loaded_module() that are still loaded.
std::vector<std::shared_ptr<const LoadedModule>> list_loaded_modules(const Context& context);

}  // namespace cuwarden::agent
