// Totals a process's GPU memory by the stack that allocated it.
#pragma once

#include "incident/model/incident.h"

namespace cuwarden::incident {

// Sets `gpu_bytes`, and `call_sites` to the `max_count` largest. Requires the unfiltered allocations.
void aggregate_call_sites(Process& process, size_t max_count);

}  // namespace cuwarden::incident
