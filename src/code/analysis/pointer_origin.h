// Static analysis that finds the kernel parameter, variable or shared array from which an address is computed. It needs
// no thread state.
#pragma once

#include "code/analysis/control_flow_graph.h"

namespace cuwarden::code {

// A value that can be the base of an address.
struct PointerSource {
  enum class Kind : uint8_t {
    parameter,     // 64 bits at `offset` in constant bank 0
    variable,      // 64 bits at `offset` in constant bank 4, which holds the addresses of the module's variables
    shared_array,  // begins at `offset` in shared memory. Only code for sm_90 and later shows it
  };
  Kind kind = Kind::parameter;
  uint32_t offset = 0;

  auto operator<=>(const PointerSource&) const = default;
};

struct PointerOrigin {
  std::vector<PointerSource> certain;   // added into the address, unscaled, on every path
  std::vector<PointerSource> possible;  // the same on some path; includes `certain`, and may be incomplete
  bool has_loaded_term = false;         // a loaded value may be added too, and it may be the pointer
  bool has_difference = false;          // a pointer may have been subtracted, which can cancel a certain source
  uint16_t load_id = 0;                 // identifies the instruction that loaded that term, or one of them
  uint16_t largest_constant = 0;        // of those that arithmetic may have added, saturated
};

struct PointerOrigins {
  // By the index of each reachable instruction that accesses memory other than constants.
  std::map<size_t, PointerOrigin> of_access, of_copy_target;
  std::set<uint32_t> shared_array_offsets;
};

PointerOrigins find_pointer_origins(const ControlFlowGraph& graph);

}  // namespace cuwarden::code
