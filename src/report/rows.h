// A finding as labelled rows, shared by the text and HTML renderers. The strings are not escaped.
#pragma once

#include "finding/finding.h"

namespace cuwarden::report {

struct Row {
  std::string label;
  std::vector<std::string> lines;
};

// "on GPU 1 (H100, 0000:3b:00), after 3 h 12 min"
std::string format_finding_context(const finding::Report& report, const finding::Finding& finding);

// Each list is truncated at `limit` entries, followed by the count of the rest.
std::vector<Row> build_rows(const finding::Finding& finding, size_t limit);

}  // namespace cuwarden::report
