#pragma once

#include "incident/model/incident.h"

namespace cuwarden::incident {

// How much of a process's trace is kept. In a large job, only the highest-ranked processes get full detail.
enum class DetailLevel { brief, full, with_all_allocations };

// Reduces a complete trace to the records that are relevant to the failure, using the process's dump if it has one.
// Afterwards `stacks` contains only the stacks that the remaining records reference.
void filter_trace(Process& process, DetailLevel detail_level);

}  // namespace cuwarden::incident
