// Frameworks divide large allocations into tensors, and an overrun from one into the next stays within the allocation.
#pragma once

#include "agent/runtime/api_call.h"

namespace cuwarden::agent::sanitize {

enum class PoolKind { none, tracked, opaque };

struct FrameworkPool {
  PoolKind kind = PoolKind::none;
  bool is_framework_call = false;
};

// Call before the allocation. Makes the tensors of the calling framework visible where that is possible.
FrameworkPool prepare_framework_pool(Call& call, const AllocationRequest& request);

}  // namespace cuwarden::agent::sanitize
