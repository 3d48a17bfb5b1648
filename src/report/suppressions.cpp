// Writes the file that --suppressions reads.

#include <format>

#include "base/text.h"
#include "finding/formatting.h"
#include "report/report.h"

namespace cuwarden::report {

std::string render_combined_suppressions(const std::vector<InputReport>& reports) {
  std::set<std::string> fingerprints;
  std::string text;
  for (const auto& [input, report] : reports) {
    for (const finding::Finding& finding : report.findings) {
      const std::string summary = escape_control_characters(finding::format_summary_with_line(finding));
      if (!fingerprints.insert(finding.fingerprint).second) continue;
      text += finding.is_suppressible() ? std::format("{}  # {}\n", finding.fingerprint, summary)
                                        : std::format("# cannot be suppressed: {}\n", summary);
    }
  }
  return text;
}

std::string render_suppressions(const finding::Report& report) { return render_combined_suppressions({{"", report}}); }

}  // namespace cuwarden::report
