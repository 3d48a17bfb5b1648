// How many records of each kind an incident keeps for one process.
#pragma once

#include <cstddef>

namespace cuwarden::incident {

struct FilterLimits {
  size_t last_operations;
  size_t candidate_bytes;
  size_t failures;
  size_t call_sites;
  size_t threads;
  size_t detailed_allocations;
  size_t diagnostics;
};
inline constexpr FilterLimits kFullLimits{48, 400'000, 8, 48, 32, 400, 64};
inline constexpr FilterLimits kBriefLimits{4, 4'000, 2, 2, 2, 8, 2};

}  // namespace cuwarden::incident
