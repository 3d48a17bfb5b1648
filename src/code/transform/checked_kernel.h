// Builds a cubin with one kernel whose loads, stores and atomics are checked. It has one more parameter than the
// original: see probe_data.h.
#pragma once

#include "code/transform/check_plan.h"

namespace cuwarden::code {

struct CheckOptions {
  int gpu_sm = 0;
  uint32_t max_register_count = 0;  // per thread
  CheckSet checks;
};

struct CheckedKernel {
  Buffer cubin;
  std::vector<Parameter> parameters;  // the last is the added one
  uint32_t parameters_offset = 0;     // of the first, in constant bank 0
  std::vector<AccessSite> sites;
  std::vector<BoundsSource> sources;
  std::vector<GroupRange> ranges;
  std::map<uint32_t, BoundVariable> bank_variables;

  uint32_t reserved_shared_size = 0;  // the system's, before the program's
  uint32_t static_shared_size = 0;    // includes that
  uint32_t stack_size = 0;
  bool reads_constant_variables = false;  // the copy has its own, which the host must update
  bool has_lookups = false;               // some site has the first source

  uint32_t register_count = 0;
  size_t called_site_count = 0;   // sites that always call the check routine
  size_t skipped_site_count = 0;  // loads that are not compared with the fill pattern, for lack of registers
  size_t bulk_copy_count = 0;     // instructions of the tensor memory accelerator, which are not checked
};

// `kernel` is a function of `cubin`, which may be malformed.
std::expected<CheckedKernel, RewriteError> build_checked_kernel(const Cubin& cubin, const Function& kernel,
                                                                const CheckOptions& options,
                                                                const VariableResolver& resolve_variable);

}  // namespace cuwarden::code
