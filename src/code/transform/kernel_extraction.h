// Selects what one kernel needs from a cubin, so that a changed copy of it can be loaded beside the original module.
// The copy uses the original's variables.
#pragma once

#include <expected>

#include "code/container/cubin_editor.h"
#include "core/address_range.h"

namespace cuwarden::code {

// Why a kernel cannot be rewritten with certainty.
enum class RewriteError : uint8_t {
  unsupported_architecture,
  unsupported_format,
  unresolved_variable,
  function_addresses,  // the copy's functions would have other addresses, or it launches kernels
  indirect_branch,     // without a table of targets
  no_registers,
  no_parameter_space,
};

// Returns the address of a variable in the loaded original.
using VariableResolver = std::function<std::optional<uint64_t>(std::string_view name)>;

struct BoundVariable {
  std::string_view name;
  AddressInterval range;
};

struct ExtractedKernel {
  std::vector<uint32_t> code_sections;               // the kernel's, and then those of the functions that it calls
  std::map<uint32_t, BoundVariable> bank_variables;  // by the offset of their address in constant bank 4
};

// Adds the sections to `editor`, which has none yet.
std::expected<ExtractedKernel, RewriteError> extract_kernel(CubinEditor& editor, const Function& kernel,
                                                            const VariableResolver& resolve_variable);

}  // namespace cuwarden::code
