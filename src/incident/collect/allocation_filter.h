// Selects the allocations that may be related to a failure.
#pragma once

#include "incident/collect/filter_limits.h"
#include "incident/model/incident.h"

namespace cuwarden::incident {

// Keeps the allocations that the dump's registers or a kept operation's arguments point into or next to, so call it
// after filter_operations(). With `list_all_live`, the other live allocations keep their address and size, unless there
// are too many. Sets `has_all_allocations`.
void filter_allocations(Process& process, const FilterLimits& limits, bool list_all_live);

}  // namespace cuwarden::incident
