// Reduces the sanitizer's records, which are per instruction, to those that give distinct findings.
#pragma once

#include <set>

#include "incident/model/incident.h"

namespace cuwarden::incident {

// One instance serves all processes of an incident, since they share its limits.
class AccessFilter {
 public:
  // Merges the process's InvalidAccess records by source location, moves them to the front of `diagnostics`, and sets
  // `access_evidence`. Removes its UncheckedKernel records, which the job's coverage lists. Keeps at most
  // `max_repeated_count` locations that an earlier process has too. Needs the unfiltered operations.
  void filter_accesses(Process& process, const std::filesystem::path& trace_path, size_t max_repeated_count);

 private:
  std::set<std::string> kept_locations_;
};

}  // namespace cuwarden::incident
