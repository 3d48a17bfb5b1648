#include <algorithm>
#include <format>
#include <ranges>

#include "base/text.h"
#include "finding/formatting.h"
#include "report/report.h"
#include "report/rows.h"

namespace cuwarden::report {
namespace {

using namespace finding;  // NOLINT(google-build-using-namespace)

constexpr size_t kMaxLineWidth = 98;
constexpr size_t kMaxSourceLineLength = 140;
constexpr size_t kTextListLimit = 4;
constexpr size_t kScreenLineCount = 24;  // beyond this, each further finding gets one line
constexpr size_t kMaxBriefFindings = 5;

std::string wrap_text(std::string_view sentence) {
  const std::string escaped_text = escape_control_characters(sentence);
  std::string_view rest = escaped_text;
  std::string lines;
  while (!rest.empty()) {
    size_t end = rest.size() <= kMaxLineWidth ? rest.size() : rest.rfind(' ', kMaxLineWidth);
    if (end == std::string_view::npos) end = std::min(rest.find(' '), rest.size());
    lines += std::format("  {}\n", rest.substr(0, end));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return lines;
}

std::string wrap_sentences(const std::vector<std::string>& sentences) {
  std::string lines;
  for (const std::string& sentence : sentences) lines += wrap_text(sentence);
  return lines;
}

std::string format_source_line(const Frame& frame) {
  if (frame.line == 0) return {};
  std::string text = frame.text;
  if (text.size() > kMaxSourceLineLength) text.replace(kMaxSourceLineLength, std::string::npos, "...");
  std::ranges::replace(text, '\t', ' ');
  return std::format("  {}\n", escape_control_characters(join_nonempty({format_frame_location(frame), text}, "    ")));
}

// Falls back to the host's source line if the kernel's is unavailable.
std::string format_source_lines(const Finding& finding) {
  std::string lines;
  if (const auto* hang = finding.find_details<HangDetails>()) {
    for (const GpuThreadGroup& group : hang->thread_groups | std::views::take(kTextListLimit)) {
      const std::string line = format_source_line(group.location);
      if (!lines.contains(line)) lines += line;
    }
  }
  if (!lines.empty()) return lines;
  if (finding.location) lines = format_source_line(*finding.location);
  if (finding.location && !finding.location->text.empty()) return lines;
  const Frames& host_stack = finding.launch ? finding.launch->launched_at : finding.called_at;
  const bool is_launch_exact =
      !finding.is_inferred(InferredField::kernel) && !finding.is_inferred(InferredField::launched_at);
  const bool is_host_line_useful = !host_stack.empty() && !host_stack.front().text.empty() &&
                                   (!finding.location || host_stack.front().language == Language::python);
  return is_launch_exact && is_host_line_useful ? lines + format_source_line(host_stack.front()) : lines;
}

std::string format_rows(const Finding& finding) {
  std::string lines;
  for (const Row& row : build_rows(finding, kTextListLimit)) {
    for (const std::string& line : row.lines) {
      lines +=
          std::format("  {:<10} {}\n", &line == row.lines.data() ? row.label : "", escape_control_characters(line));
    }
  }
  return lines;
}

std::string format_headline(const Report& report, const Finding& finding) {
  return escape_control_characters(join_nonempty({finding.summary, format_finding_context(report, finding)}, ", "));
}

std::string format_full_finding(const Report& report, const Finding& finding) {
  const std::string head = std::format("cuwarden: {}{}\n", finding.severity == Severity::warning ? "warning: " : "",
                                       format_headline(report, finding));
  if (finding.kind == Kind::xid || finding.kind == Kind::gpu_lost) {
    return head + wrap_text(join_nonempty(finding.details, " ")) + wrap_sentences(finding.advice);
  }
  return join_nonempty({head, format_source_lines(finding) + wrap_sentences(finding.details), format_rows(finding),
                        wrap_sentences(finding.advice)},
                       "\n");
}

std::string format_closing_lines(const Report& report) {
  return wrap_text(join_nonempty(report.notes, " ")) +
         (report.next_command.empty() ? ""
                                      : std::format("  Next: {}\n", escape_control_characters(report.next_command)));
}

}  // namespace

std::string render_closing_text(const Report& report) { return "\n" + format_closing_lines(report); }

std::string render_text(const Report& report) {
  std::string text = report.findings.empty() ? "cuwarden: nothing was found\n" : "";
  std::vector<std::string> brief_summaries;
  for (const Finding& finding : report.findings) {
    const auto* hardware = finding.find_details<HardwareDetails>();
    if (hardware != nullptr && hardware->is_redundant) continue;
    const std::string full_text = format_full_finding(report, finding);
    const bool fits_on_screen =
        brief_summaries.empty() && std::ranges::count(text + full_text, '\n') < static_cast<long>(kScreenLineCount);
    if (text.empty() || (fits_on_screen && finding.kind != Kind::leak)) {
      text += (text.empty() ? "" : "\n") + full_text;
    } else {
      brief_summaries.push_back(finding.is_from_sanitizer() ? format_summary_with_line(finding) : finding.summary);
    }
  }
  if (text.empty()) return render_closing_text(report);
  std::string ending;
  for (size_t i = 0; i < std::min(brief_summaries.size(), kMaxBriefFindings); ++i)
    ending += wrap_text("Also: " + brief_summaries[i] + ".");
  if (brief_summaries.size() > kMaxBriefFindings)
    ending += std::format("  And {} more: --json lists them all.\n", brief_summaries.size() - kMaxBriefFindings);
  return join_nonempty({text, ending + format_closing_lines(report)}, "\n");
}

}  // namespace cuwarden::report
