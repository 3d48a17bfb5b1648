// Selects the launches, copies and graph nodes that may be related to a failure.
#pragma once

#include "incident/collect/filter_limits.h"
#include "incident/model/incident.h"

namespace cuwarden::incident {

// Reduces `operations` and `graph_nodes` to the most recent, those in flight, and those that may have corrupted a
// canary. Sets `has_all_in_flight` and `has_all_writers`.
void filter_operations(Process& process, const FilterLimits& limits);

}  // namespace cuwarden::incident
