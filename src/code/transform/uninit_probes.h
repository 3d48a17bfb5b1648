// Generates the probes that find uses of memory that still has the fill pattern (core/fill_pattern.h).
//
// A probe before a load loads the same bytes, and compares them with the pattern. Where the code does not show that the
// value is used, the pattern does: it is a NaN, so every result that depends on it is one.
#pragma once

#include "code/transform/probe_emitter.h"

namespace cuwarden::code {

// Fills the block's shared memory from offset `begin` on, and then waits at barrier 0. Insert it before any other
// probe.
void insert_shared_fill(CodeEditor& editor, uint32_t begin, const ProbeResources& resources);

// `plan` and `resources` must outlive editor.build_code(). Returns how many sites got no probe, for lack of registers.
size_t insert_pattern_probes(CodeEditor& editor, const ProbePlan& plan, const ProbeResources& resources,
                             RoutineEntries& entries);

// Each store of a NaN to global memory is an invalid access of `site`.
void insert_nan_probes(CodeEditor& editor, uint32_t site, bool has_double_arithmetic, const ProbeResources& resources,
                       RoutineEntries& entries);

}  // namespace cuwarden::code
