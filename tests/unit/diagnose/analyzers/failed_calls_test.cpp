#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

using FailedCalls = IncidentBuilder;

TEST_F(FailedCalls, IgnoresCapabilityProbe) {
  record_failed_call("cuModuleGetFunction", 500);
  incident.job.exit = {.code = 1};
  EXPECT_THAT(build_report().findings, IsEmpty());
  record_failed_call("cuModuleLoadData", 209);
  EXPECT_THAT(join_sentences(get_only_finding()), HasSubstr("no code for this GPU"));
}

TEST_F(FailedCalls, WarnsOfKernelThatNeverRan) {
  trace::OperationRecord& rejected = launch_kernel("_Z4widev");
  rejected.block = {2048, 1, 1};
  rejected.rejected = true;
  get_process().kernels[rejected.kernel].rejected_count = 1;
  record_failed_call("cuLaunchKernel", 1, 0, rejected.sequence);
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.severity, Severity::warning);
  EXPECT_THAT(join_sentences(finding), HasSubstr("2,048 threads"));
  launch_kernel("_Z4widev");
  EXPECT_THAT(build_report().findings, IsEmpty());
}

}  // namespace
}  // namespace cuwarden::diagnose
