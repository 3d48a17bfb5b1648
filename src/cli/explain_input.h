#pragma once

#include <string>
#include <vector>

#include "core/suppression.h"
#include "finding/finding.h"

namespace cuwarden::cli {

// Returns `arguments` if they are paths, and otherwise their concatenation as one text. `arguments` must not be empty.
std::vector<std::string> group_inputs(const std::vector<std::string>& arguments);

// Classifies `input` by its contents as an incident, a core dump, a kernel log or an error message, and diagnoses it.
// `input` is a path, "-" for standard input, or the text itself. Throws std::runtime_error for anything else.
// `suppressions` apply to an incident, in addition to those of its run.
finding::Report explain_input(const std::string& input, const std::vector<Suppression>& suppressions);

}  // namespace cuwarden::cli
