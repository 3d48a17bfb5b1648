#include <gmock/gmock.h>

#include "diagnose/diagnose.h"
#include "unit/incident/session_fixture.h"

namespace cuwarden::incident {
namespace {

TEST_F(SessionTest, KeepsFaultingLaunchAmongManyLaunchesAndAllocations) {
  for (uint64_t i = 0; i < 100'000; ++i) add_allocation(0x7e0000000000 + 512 * i, 512, 0);
  add_allocation(kBufferAddress, kBufferBytes, add_python_stack(1));
  const trace::Id stack = add_python_stack(2);
  for (uint64_t i = 0; i < 8000; ++i) add_launch(i == 4000 ? 1 << 16 : i, stack);
  add_fault();
  const fs::path directory = collect_and_save();
  EXPECT_LT(compute_directory_size(directory), 5'000'000);
  const finding::Finding finding = diagnose::diagnose_incident(load_incident(directory)).findings.at(0);
  EXPECT_EQ(finding.launch->number, 4001);
  EXPECT_EQ(finding.find_buffer()->allocated_at.at(0).text, "import torch");
}

TEST_F(SessionTest, AggregatesCallSitesAtTimeOfOutOfMemoryError) {
  const uint64_t before = trace::read_monotonic_clock();
  writer->add_failure({.time = before + 1, .bytes = kBufferBytes, .error = 2, .context = 1, .call = {"cuMemAlloc"}});
  writer->add_freed_allocation({.address = kBufferAddress,
                                .size = kBufferBytes,
                                .allocated_time = before,
                                .freed_time = before + 2,
                                .context = 1});
  const Incident incident = collect_incident(session, {.exit = ExitStatus{.code = 1}});
  EXPECT_EQ(diagnose::diagnose_incident(incident)
                .findings.at(0)
                .get_details<finding::MemoryUsageDetails>()
                .consumers.at(0)
                .bytes,
            kBufferBytes);
}

TEST_F(SessionTest, AttributesCorruptedCanaryToLaunchesSinceLastCheck) {
  const trace::Allocation buffer{
      .address = kBufferAddress, .size = 1004, .allocated_time = trace::read_monotonic_clock(), .context = 1};
  add_allocation(kBufferAddress, buffer.size, 0);
  add_launch(0, add_python_stack(1));
  const uint64_t clean = writer->get_header().streams[0].queued;
  add_launch(251, add_python_stack(2));
  writer->add_diagnostic(
      trace::CorruptedCanary{buffer, kBufferAddress + 1004, 4, clean, trace::read_monotonic_clock()});
  for (int i = 0; i < 500; ++i) add_launch(i, 0);
  writer->get_header().streams[0].completed = writer->get_header().streams[0].queued.load();
  writer->get_header().guard.guarded = 1;
  writer->get_header().guard.in_slabs = 2;

  const finding::Report report =
      diagnose::diagnose_incident(load_incident(collect_and_save({.command = {"app"}, .guarded = true})));
  const finding::Finding& finding = report.findings.at(0);
  EXPECT_EQ(finding.summary, "out-of-bounds write in kernel store_at");
  EXPECT_EQ(finding.details.at(0), "4 bytes of a canary changed, just past the end of argument 1 (1004 bytes).");
  EXPECT_EQ(finding.launch->number, 2);
  EXPECT_THAT(finding.inferred, ::testing::ElementsAre(finding::InferredField::kernel));
  EXPECT_EQ(
      report.notes.at(0),
      "--guard fully covered 1 of 3 buffers (33%): 2 had only canaries. To cover the rest, add --guard-budget=1MiB");
  EXPECT_EQ(report.next_command, "cuwarden run --sanitize -- app");
}

}  // namespace
}  // namespace cuwarden::incident
