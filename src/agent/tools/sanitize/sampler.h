// Chooses the launches to check under --sanitize-budget. Without a budget it chooses all.
#pragma once

#include "agent/tools/sanitize/kernel_variant.h"

namespace cuwarden::agent::sanitize {

// These take the state's lock.
bool should_check_launch(const VariantRequest& request, const trace::Operation& launch);
// A graph's node is checked at every replay or at none.
bool should_check_node(const VariantRequest& request);

// Whether to fill a new buffer, and to record the stack of a tensor's allocation or free. Those cost as much as
// checking does, so a budget limits them to the program's start and to the time around checked launches.
bool should_sample_allocation(uint64_t size);

}  // namespace cuwarden::agent::sanitize
