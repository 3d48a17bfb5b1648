#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

using MemoryUsage = IncidentBuilder;

TEST_F(MemoryUsage, ReportsOutOfMemoryOnlyIfProgramFails) {
  get_process().call_sites = {
      {.stack = add_stack_at_line(70), .context = 1, .bytes = 60 * 1024 * kMiB, .allocation_count = 3}};
  get_process().gpu_bytes = 60 * 1024 * kMiB;
  record_failed_call("cuMemAlloc", 2, 8 * 1024 * kMiB);
  incident.machine.gpus = {
      {{.pci = "0000:3b:00",
        .processes = {{.pid = 100, .memory = 1}, {.pid = 9, .name = "old", .memory = kMiB, .stopped = true}}}}};
  incident.job.exit = {.code = 0};
  EXPECT_THAT(build_report().findings, IsEmpty());
  incident.job.exit = {.code = 1};
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.kind, Kind::out_of_memory);
  EXPECT_THAT(join_sentences(finding), HasSubstr("could not get 8 GiB. This process held 60 GiB of the GPU's 80 GiB."));
  const std::vector<MemoryConsumer>& consumers = finding.get_details<MemoryUsageDetails>().consumers;
  ASSERT_EQ(consumers.size(), 2);
  EXPECT_EQ(consumers[0].allocated_at.at(0).line, 70);
  EXPECT_EQ(consumers[1].command, "old, stopped");
}

TEST_F(MemoryUsage, ReportsLeakOnlyForSustainedGrowthOutsidePool) {
  incident::CallSite site{add_stack_at_line(70), 1, 200 * kMiB, 100, now, now + 60 * kSecond};
  const auto is_reported_as_leak = [&](const incident::CallSite& call_site) {
    get_process().call_sites = {call_site};
    return !build_report().findings.empty();
  };
  EXPECT_TRUE(is_reported_as_leak(site));
  EXPECT_FALSE(is_reported_as_leak({site.stack, 1, site.bytes, 100, site.first_time, site.last_time, site.kind, true}));
  EXPECT_FALSE(is_reported_as_leak({site.stack, 1, site.bytes, 100, now, now + 1000}));
  site.stack = add_stack({make_native_frame("", 0, "/v/site-packages/cupy/cuda/memory.cpython-312.so")});
  EXPECT_FALSE(is_reported_as_leak(site));
}

}  // namespace
}  // namespace cuwarden::diagnose
