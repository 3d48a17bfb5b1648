#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

using DiagnoseIncident = IncidentBuilder;

TEST_F(DiagnoseIncident, ListsLaterFailuresAsRelatedProcesses) {
  record_fault(700);
  add_process(101, 1);
  record_fault(719);
  add_process(102, 2);
  incident.job.processes.back().exit = {.signal = 15};
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.pid, 100);
  ASSERT_EQ(finding.related_processes.size(), 2);
  EXPECT_THAT(finding.related_processes[1].status_text, HasSubstr("signal 15"));
}

}  // namespace
}  // namespace cuwarden::diagnose
