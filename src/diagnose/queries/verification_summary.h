// Summarizes the launch counters of --verify-kernels.
#pragma once

#include "diagnose/queries/finding_types.h"
#include "trace/records.h"

namespace cuwarden::diagnose {

// Returns the number of sampled launches that were skipped, plus the graph replays.
uint64_t count_unchecked_launches(const trace::VerificationCounters& counters);

// Returns nothing if no launch was sampled and no graph was replayed.
std::optional<VerificationSummary> build_verification_summary(const trace::VerificationCounters& counters);

// Formats the summary as a sentence, with the most frequent skip reasons.
std::string format_verification_summary(const trace::VerificationCounters& counters);

}  // namespace cuwarden::diagnose
