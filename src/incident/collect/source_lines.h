#pragma once

#include "incident/model/incident.h"

namespace cuwarden::incident {

// Stores the text of each line that a frame references, with context lines for GPU code. Skips a file modified after
// `start_time` (Unix seconds; 0 if unknown), because it may differ from the code that ran. A file that is not at its
// compile-time path is looked up in `fallback_directory`.
void add_source_lines(Incident& incident, int64_t start_time, const std::filesystem::path& fallback_directory);

}  // namespace cuwarden::incident
