// Parses suppression files, and applies their rules. docs/sanitize.md gives the format.
#pragma once

#include "core/suppression.h"
#include "diagnose/queries/finding_types.h"

namespace cuwarden::diagnose {

// `contents` is UTF-8 or UTF-16. Throws std::invalid_argument, whose message has `file_name` and the line number.
std::vector<Suppression> parse_suppressions(std::string_view contents, std::string_view file_name);

// Moves the suppressible findings that match a rule to `report.suppressed_fingerprints`.
void apply_suppressions(Report& report, const std::vector<Suppression>& rules);

// "2 findings were suppressed."
std::string format_suppressed_count(size_t count);

}  // namespace cuwarden::diagnose
