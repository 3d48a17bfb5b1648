#include "supervise/monitor/cumulative_report.h"

#include <gmock/gmock.h>

namespace cuwarden::supervise {
namespace {

using finding::Severity;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

finding::Report make_report(const char* directory, Severity severity, const char* fingerprint, const char* summary) {
  finding::Report report;
  report.incident_directory = directory;
  finding::Finding& finding = report.findings.emplace_back();
  finding.severity = severity;
  finding.fingerprint = fingerprint;
  finding.summary = summary;
  return report;
}

auto has_summary(const char* summary) { return ::testing::Field(&finding::Finding::summary, summary); }

TEST(MergeReport, ListsErrorBeforeEarlierWarning) {
  finding::Report cumulative = make_report("first", Severity::warning, "", "slow launch");
  EXPECT_THAT(merge_report(cumulative, make_report("second", Severity::error, "", "fault")),
              ElementsAre(has_summary("fault")));
  EXPECT_THAT(cumulative.findings, ElementsAre(has_summary("fault"), has_summary("slow launch")));
  EXPECT_EQ(cumulative.incident_directory, "second");
}

TEST(MergeReport, UpdatesKnownFindingOnlyFromSameIncident) {
  finding::Report cumulative = make_report("first", Severity::error, "9f2c", "original");
  EXPECT_THAT(merge_report(cumulative, make_report("first", Severity::error, "9f2c", "updated")), IsEmpty());
  EXPECT_THAT(merge_report(cumulative, make_report("second", Severity::error, "9f2c", "repeated")), IsEmpty());
  EXPECT_THAT(cumulative.findings, ElementsAre(has_summary("updated")));
  EXPECT_EQ(cumulative.incident_directory, "first");
}

}  // namespace
}  // namespace cuwarden::supervise
