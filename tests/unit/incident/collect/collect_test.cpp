#include "incident/collect/collect.h"

#include <gmock/gmock.h>

#include "diagnose/diagnose.h"
#include "unit/incident/session_fixture.h"

namespace cuwarden::incident {
namespace {

using ::testing::HasSubstr;

TEST_F(SessionTest, SkipsCollectionAfterCleanRun) {
  add_launch(1, 0);
  EXPECT_FALSE(should_collect_incident(session, {.exit = ExitStatus{}}));
  EXPECT_FALSE(should_collect_incident(session, {.exit = ExitStatus{.signal = 2}, .interrupted = true}));
  EXPECT_TRUE(should_collect_incident(session, {.exit = ExitStatus{.code = 1}}));
  add_fault();
  EXPECT_TRUE(should_collect_incident(session, {.exit = ExitStatus{}}));
}

TEST_F(SessionTest, KeepsOtherEvidenceWhenDumpOrTraceIsCorrupted) {
  add_launch(1, 0);
  add_fault();
  replace_file(session / "1-1.core", "invalid");
  replace_file(session / "2-1.trace", "invalid");
  const finding::Report report = diagnose::diagnose_incident(collect_incident(session, {}));
  EXPECT_EQ(report.findings.at(0).kernel, "store_at");
  EXPECT_THAT(report.findings.at(0).details.back(), HasSubstr("could not be read"));
  EXPECT_THAT(report.notes.at(0), HasSubstr("2-1.trace"));
}

}  // namespace
}  // namespace cuwarden::incident
