// Static analysis that finds the 32-bit multiplications whose results are extended and added into a global address.
#pragma once

#include "code/analysis/control_flow_graph.h"

namespace cuwarden::code {

struct IndexProduct {
  size_t index = 0;     // of the multiplication or left shift
  Operand left, right;  // its factors
  uint32_t scale = 1;   // the bytes that each unit of the result adds to the address
};

// `access` is the index of an instruction with a global or generic address. The result is empty if the address may be
// computed with 64-bit multiplications, whose lower halves wrap by design.
std::vector<IndexProduct> find_index_products(const ControlFlowGraph& graph, size_t access);

}  // namespace cuwarden::code
