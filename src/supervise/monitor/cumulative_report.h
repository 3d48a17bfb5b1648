// Merges the reports of a job's incidents into one, which lists each distinct finding once.
#pragma once

#include <vector>

#include "finding/finding.h"

namespace cuwarden::supervise {

// Findings are identified by fingerprint, or by summary if they have none.
bool has_finding(const finding::Report& report, const finding::Finding& finding);

// Adds the new findings of `report` to `cumulative`, most severe first, and returns them. `report` also replaces the
// other fields and the known findings, unless `cumulative` has an error from another incident.
std::vector<finding::Finding> merge_report(finding::Report& cumulative, const finding::Report& report);

}  // namespace cuwarden::supervise
