// Summarizes the counters of --sanitize.
#pragma once

#include "diagnose/queries/finding_types.h"
#include "incident/model/job.h"

namespace cuwarden::diagnose {

SanitizerSummary build_sanitizer_summary(const incident::SanitizerCoverage& coverage);

// Returns one line with the share of launches that were checked, the main reasons, and the option that covers the rest.
// Returns nothing if every access of every launch was checked.
std::optional<std::string> describe_sanitizer_coverage(const trace::SanitizerCounters& counters);

}  // namespace cuwarden::diagnose
