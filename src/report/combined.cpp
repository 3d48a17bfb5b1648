// Concatenates the text reports of several inputs.

#include <format>

#include "base/text.h"
#include "report/report.h"

namespace cuwarden::report {

std::string render_combined_text(const std::vector<InputReport>& reports) {
  std::vector<std::string> sections;
  sections.reserve(reports.size());
  for (const auto& [input, report] : reports) {
    sections.push_back(std::format("==> {} <==\n{}", escape_control_characters(input), render_text(report)));
  }
  return join_nonempty(sections, "\n");
}

}  // namespace cuwarden::report
