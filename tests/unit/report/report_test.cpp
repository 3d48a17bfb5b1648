#include <nlohmann/json.hpp>
#include "unit/report/sample_report.h"

namespace cuwarden::report {
namespace {

TEST(EveryFormat, EscapesUntrustedText) {
  const std::string markup = "<b onclick=\"x\">\x1b[2J\xff\n";
  Report report = make_blur_report();
  Finding& finding = report.findings.front();
  finding.summary = finding.signature = finding.details[0] = finding.gpu->name =
      finding.get_details<FaultDetails>().buffer->variable = markup;
  finding.location = finding.launch->launched_at[0] = {markup, markup, 1, markup};
  finding.source_listing = {{1, markup}};
  report.next_command = report.notes[0] = markup;
  report.command = {markup};
  report.timeline = {{markup}};
  EXPECT_THAT(render_text(report), Not(HasSubstr("\x1b")));
  EXPECT_THAT(render_html(report), Not(HasSubstr("<b ")));
  EXPECT_TRUE(nlohmann::json::accept(render_json(report)));
}

}  // namespace
}  // namespace cuwarden::report
