// Generates a copy of one kernel that can run any sub-grid, while reading the original block indices and grid size.
//
// The copy is a separate module, so other kernels are unaffected. It accesses the original's globals through an address
// table, and has its own constants, which must be copied from the original's before each launch. Its text contains no
// address, so later runs find it in the driver's cache of compiled PTX.
#pragma once

#include <array>
#include <cstdint>
#include <expected>
#include <span>
#include <string>

#include "code/ptx/parser.h"

namespace cuwarden::code::ptx {

// The copy's last parameter.
struct SliceParameter {
  std::array<uint32_t, 3> origin;
  std::array<uint32_t, 3> grid;
};

inline constexpr const char* kAddressTable = "cuwarden$globals";

struct SlicedKernel {
  std::string module;
  std::vector<std::string> globals;  // kAddressTable needs their addresses, in this order
  std::vector<std::string> constants;
  size_t parameter_count = 0;  // of the original
  // The driver prints a failed assertion with the hardware's block index. So a kernel that can assert must be launched
  // with the grid from (0,0,0) to the end of its sub-grid, and the blocks before SliceParameter::origin exit
  // immediately.
  bool keeps_block_indices = false;
  bool is_debug_build = false;  // built with -G, so it must be compiled without optimization
};

enum class SliceError { kernel_not_found, cooperative, clusters, spin_wait, function_pointers, unsupported };

std::expected<SlicedKernel, SliceError> slice_kernel(std::span<const Declaration> module, std::string_view kernel);

}  // namespace cuwarden::code::ptx
