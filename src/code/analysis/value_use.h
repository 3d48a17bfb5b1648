// Static analysis that finds what becomes of each loaded value. It tells a use from a copy or a discarded value.
#pragma once

#include "code/analysis/control_flow_graph.h"
#include "code/sass/encoder.h"

namespace cuwarden::code {

// Bit N of each mask stands for the Nth 32-bit word of the load.
struct LoadUse {
  // On every path, the word decides an address or a branch, or is an operand of arithmetic whose result is stored to
  // global memory. A word from global memory also counts if an integer result goes to shared memory or another lane.
  uint8_t used_words = 0;
  // On some path, it may reach floating-point arithmetic, perhaps through shared memory or the stack.
  uint8_t float_words = 0;

  bool operator==(const LoadUse&) const = default;
};

struct ValueUses {
  std::map<size_t, LoadUse> of_load;  // by instruction index; has no entry whose masks are both 0
  bool has_double_arithmetic = false;
};

// `graph` is that of `code`.
ValueUses find_value_uses(const ControlFlowGraph& graph, std::span<const InstructionWord> code, int sm);

}  // namespace cuwarden::code
