// Generates the probes that compare addresses with bounds.
#pragma once

#include "code/transform/probe_emitter.h"

namespace cuwarden::code {

// Empties the caches before instruction `index`.
void insert_cache_reset(CodeEditor& editor, size_t index, const ProbeResources& resources);

// `plan` and `resources` must outlive editor.build_code(). Returns how many sites have no fast comparison.
size_t insert_bounds_probes(CodeEditor& editor, const ProbePlan& plan, const ProbeResources& resources,
                            RoutineEntries& entries);

}  // namespace cuwarden::code
