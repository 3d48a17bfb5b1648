#include <algorithm>
#include "unit/report/sample_report.h"

namespace cuwarden::report {
namespace {

TEST(Text, MatchesExpectedLayout) {
  EXPECT_EQ(render_text(make_blur_report()),
            R"(cuwarden: out-of-bounds write in kernel blur, on GPU 1 (H100, 0000:3b:00), after 3 h 12 min

  blur.cu:41    out[z * plane + i] = sum;
  Thread (9,0,0) of block (6,0,0) wrote 4 bytes, just past the end of argument 2 (256 KiB).

  launched   step() blur.cu:88, launch 2,418 of this kernel, grid 8, block 128
  arguments  1: buffer of 256 KiB   2: buffer of 256 KiB   3: 512
  allocated  main() blur.cu:70
  address    0x7f3100c00000

  This is the third crash at this line.
  Next: cuwarden explain --html > crash.html
)");
}

TEST(Text, TruncatesToOneScreen) {
  Report report = make_blur_report();
  Finding& finding = report.findings.front();
  finding.launch->arguments.resize(200, finding.launch->arguments.front());
  for (int rank = 1; rank < 64; ++rank) finding.related_processes.push_back({100 + rank, rank, "exited with status 1"});
  report.findings.resize(50, Finding(finding));
  const std::string rendered = render_text(report);
  EXPECT_LE(std::ranges::count(rendered, '\n'), 24);
  EXPECT_THAT(rendered, HasSubstr("63 processes: exited with status 1"));
  EXPECT_THAT(rendered, ::testing::EndsWith("crash.html\n"));
}

}  // namespace
}  // namespace cuwarden::report
