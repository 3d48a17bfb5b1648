// Reports the partial coverage of --guard, --verify-kernels and --slice. No output means full coverage.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trace/records.h"

namespace cuwarden::diagnose {

// Returns one line with the fraction of buffers and frees that --guard covered, and the options that cover the rest.
// Returns nothing if it covered all of them.
std::optional<std::string> describe_guard_coverage(const trace::GuardCounts& counts);

// The lines to print at exit: one for each option whose coverage is partial, and one for each side effect of --guard.
std::vector<std::string> describe_partial_coverage(const trace::Coverage& coverage);

// "9 of 10 buffers (90%)". Rounds down, so that only `part` == `total` gives 100%.
std::string format_fraction(uint64_t part, uint64_t total, std::string_view noun);

}  // namespace cuwarden::diagnose
