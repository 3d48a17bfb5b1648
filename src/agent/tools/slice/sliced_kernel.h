// A kernel's sliceable copy (code/transform/grid_slicing.h), loaded into the current context.
#pragma once

#include "agent/modules/module_registry.h"
#include "agent/runtime/streams.h"
#include "code/transform/grid_slicing.h"

namespace cuwarden::agent::slice {

class SlicedKernelModule {
 public:
  static std::variant<trace::SliceFailureReason, SlicedKernelModule> compile_and_load(CUfunction original,
                                                                                      std::string_view name,
                                                                                      ModuleImage& source,
                                                                                      const Context& context);

  CUfunction get_function() const { return function_; }
  size_t get_parameter_count() const { return parameter_count_; }    // of the original
  bool keeps_block_indices() const { return keeps_block_indices_; }  // see code::ptx::SlicedKernel

  // Copies the original's attributes and, in stream order, its constants.
  bool prepare_launch(CUstream stream) const;

  void unload_module() const { DRIVER(cuModuleUnload)(module_); }

 private:
  struct Transfer {
    CUdeviceptr destination = 0;
    CUdeviceptr source = 0;
    size_t size = 0;
  };

  bool bind_variables(const code::ptx::SlicedKernel& kernel, CUstream agent_stream);

  CUfunction original_ = nullptr;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
  size_t parameter_count_ = 0;
  bool keeps_block_indices_ = false;
  std::vector<Transfer> constants_;
};

}  // namespace cuwarden::agent::slice
