// Renders a Report as text, JSON or HTML. Each output ends with a newline, and escapes untrusted names and paths.
#pragma once

#include <string>

#include "finding/finding.h"

namespace cuwarden::report {

// For a terminal. It begins with "cuwarden: ".
std::string render_text(const finding::Report& report);

// Only the notes and the next command, for findings that were printed before the self-test finished.
std::string render_closing_text(const finding::Report& report);

// An empty Report gives the report.json of a clean run.
std::string render_json(const finding::Report& report);

bool is_clean_report(std::string_view json);  // whether it is such a report

// A self-contained page.
std::string render_html(const finding::Report& report);

// A suppression file with a line for each suppressible finding.
std::string render_suppressions(const finding::Report& report);

struct InputReport {
  std::string input;  // the path that the user gave
  finding::Report report;
};

// The same formats for several inputs. `reports` is not empty, and has the most severe first.
std::string render_combined_text(const std::vector<InputReport>& reports);
std::string render_combined_json(const std::vector<InputReport>& reports);
std::string render_combined_html(const std::vector<InputReport>& reports);
std::string render_combined_suppressions(const std::vector<InputReport>& reports);

}  // namespace cuwarden::report
