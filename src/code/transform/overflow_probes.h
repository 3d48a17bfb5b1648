// Generates the probes that repeat a 32-bit multiplication with 64 bits.
#pragma once

#include "code/transform/probe_emitter.h"

namespace cuwarden::code {

// `plan` and `resources` must outlive editor.build_code(). A product gets no probe where no registers are free.
void insert_overflow_probes(CodeEditor& editor, const ProbePlan& plan, const ProbeResources& resources,
                            RoutineEntries& entries);

}  // namespace cuwarden::code
