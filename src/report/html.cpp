#include <algorithm>
#include <format>

#include "base/text.h"
#include "finding/formatting.h"
#include "report/report.h"
#include "report/rows.h"
#include "report/svg.h"
#include "report_css.h"

namespace cuwarden::report {
namespace {

using namespace finding;  // NOLINT(google-build-using-namespace)

constexpr size_t kHtmlListLimit = 32;

Html render_element(std::string_view tag, std::string_view text, std::string_view classes = {}) {
  const Html attribute = classes.empty() ? Html() : Html::format_markup(R"( class="{}")", classes);
  return text.empty() ? Html() : Html::format_markup("<{0}{1}>{2}</{0}>", tag, attribute, text);
}

Html render_section(std::string_view title, const Html& body) {
  return body.empty() ? Html() : Html::format_markup("{}{}\n", render_element("h2", title), body);
}

Html render_table(const Html& rows) { return rows.empty() ? Html() : Html::format_markup("<table>{}</table>", rows); }

// Returns nothing if `value` is empty.
Html render_table_row(std::string_view heading, std::string_view value) {
  return value.empty() ? Html() : Html::format_markup("<tr><th>{}{}", heading, render_element("td", value));
}

Html render_paragraph(const std::vector<std::string>& sentences) {
  return render_element("p", join_nonempty(sentences, " "));
}

std::string expand_tabs(std::string text) {
  for (size_t index = 0; (index = text.find('\t', index)) != std::string::npos;) text.replace(index, 1, "    ");
  return text;
}

Html render_source_listing(const Finding& finding) {
  if (!finding.location) return {};
  Html lines;
  for (const auto& [line_number, text] : finding.source_listing) {
    lines += render_element(line_number == finding.location->line ? "mark" : "span",
                            std::format("{:>5}  {}", line_number, expand_tabs(text)));
  }
  const Html location = render_element("code", std::format("{}:{}", finding.location->file, finding.location->line));
  return render_section("Source", location + (lines.empty() ? Html() : Html::format_markup("<pre>{}</pre>", lines)));
}

Html render_stack(std::string_view title, const Frames& frames) {
  Html rows;
  for (const Frame& frame : frames) {
    rows += Html::format_markup("<tr><td>{}<td>{}", format_frame_label(frame),
                                render_element("span", expand_tabs(frame.text), "dim"));
  }
  return render_section(title, render_table(rows));
}

Html render_finding_table(const Finding& finding) {
  Html cells;
  for (const Row& row : build_rows(finding, kHtmlListLimit)) {
    cells += Html::format_markup("<tr>{}<td>", render_element("th", row.label));
    for (const std::string& line : row.lines) cells += render_element("div", line);
  }
  return render_table(cells + render_table_row("kernel", finding.signature));
}

Html render_thread_groups(const Finding& finding) {
  const auto* hang = finding.find_details<HangDetails>();
  if (hang == nullptr) return {};
  Html rows;
  for (const GpuThreadGroup& group : hang->thread_groups) {
    const std::string location =
        group.location.line > 0 ? format_frame_location(group.location) : format_hex(group.location.offset);
    rows += Html::format_markup("<tr>") + render_element("td", format_quantity(group.thread_count, "thread")) +
            render_element("td", group.activity) + render_element("td", location) +
            render_element("td", expand_tabs(group.location.text), "dim");
  }
  return render_section("GPU threads", render_table(rows));
}

Html render_stacks(const Finding& finding) {
  Html html = finding.device_stack.size() > 1 ? render_stack("On the GPU", finding.device_stack) : Html();
  if (finding.launch)
    html += render_stack("Launched at", finding.launch->launched_at) +
            render_stack("Captured at", finding.launch->captured_at);
  if (const Buffer* buffer = finding.find_buffer())
    html += render_stack("Allocated at", buffer->allocated_at) + render_stack("Freed at", buffer->freed_at);
  html += render_stack("Called at", finding.called_at);
  if (const auto* hang = finding.find_details<HangDetails>()) {
    for (const HostThread& thread : hang->host_threads)
      html += render_stack(std::format("Host thread {}, {}", thread.tid, thread.state), thread.stack);
  }
  return html;
}

Html render_article(const Report& report, const Finding& finding) {
  const std::string_view severity = to_string(finding.severity);
  const Html content =
      render_element("code", std::format("{} · {} · {}", severity, to_string(finding.kind), finding.fingerprint),
                     severity) +
      render_element("h1", capitalize_text(finding.summary)) +
      render_element("p", capitalize_text(format_finding_context(report, finding)), "dim") +
      render_paragraph(finding.details) + render_buffer_diagram(finding) + render_finding_table(finding) +
      render_paragraph(finding.advice) + render_source_listing(finding) + render_thread_groups(finding) +
      render_stacks(finding);
  return Html::format_markup("<article>{}</article>\n", content);
}

Html render_timeline(const Report& report) {
  if (report.timeline.empty()) return {};
  constexpr std::string_view kLegend =
      "In the order queued, with the time before the finding. Grey had finished, yellow may have been running, and red "
      "is the launch at fault.";
  return render_section("Last operations",
                        render_timeline_diagram(report.timeline) + render_element("p", kLegend, "dim"));
}

Html render_health(const Report& report) {
  Html html;
  for (const GpuHealth& gpu_health : report.health) {
    Html rows = render_table_row("self-test", gpu_health.self_test);
    for (const auto& [reading, value] : gpu_health.readings)
      rows += Html::format_markup("<tr>") + render_element("th", reading) + render_element("td", value);
    html += render_section("Health of " + format_gpu_label(gpu_health.gpu), render_table(rows));
  }
  return html;
}

Html render_run_summary(const Report& report) {
  std::vector<std::string> quoted_arguments;
  std::ranges::transform(report.command, std::back_inserter(quoted_arguments), quote_for_shell);
  Html rows = render_table_row("command", join_nonempty(quoted_arguments, " "));
  if (report.exit_code) rows += Html::format_markup("<tr><th>exit status<td>{}", *report.exit_code);
  if (report.signal) rows += Html::format_markup("<tr><th>signal<td>{}", *report.signal);
  if (!report.next_command.contains("--html")) rows += render_table_row("next", report.next_command);
  return render_section("The run", render_paragraph(report.notes) + render_table(rows));
}

std::string get_title(const Report& report) {
  return report.findings.empty() ? "nothing was found" : report.findings.front().summary;
}

Html render_body(const Report& report) {
  Html body = report.findings.empty() ? render_element("h1", capitalize_text(get_title(report))) : Html();
  for (const Finding& finding : report.findings) body += render_article(report, finding);
  return Html::format_markup("{}<footer>{}</footer>", body,
                             render_timeline(report) + render_health(report) + render_run_summary(report));
}

std::string render_page(const std::string& title, const Html& body) {
  constexpr std::string_view kPageTemplate = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
{}</style>{}</head><body>
{}</body></html>
)";
  return Html::format_markup(kPageTemplate, Html(kStyleSheet), render_element("title", "cuwarden: " + title), body)
      .to_string();
}

}  // namespace

std::string render_html(const Report& report) { return render_page(get_title(report), render_body(report)); }

std::string render_combined_html(const std::vector<InputReport>& reports) {
  Html body;
  for (const auto& [input, report] : reports)
    body += Html::format_markup("{}{}\n", render_element("h2", input), render_body(report));
  return render_page(get_title(reports.front().report), body);
}

}  // namespace cuwarden::report
