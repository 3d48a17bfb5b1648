#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

constexpr uint64_t kSize = 256 << 10;
constexpr const char* kStoreAt = "_Z8store_atPfxi";

// The buffer addresses in two recorded dumps, from the fixtures' README.
constexpr uint64_t kFencedBuffer = 0x7f3100bc0000;
constexpr uint64_t kFarWriteBuffer = 0x7f278fe00000;

class Fault : public IncidentBuilder {
 protected:
  void launch_store_at(uint64_t buffer, uint64_t index, uint32_t line = 88) {
    launch_kernel(kStoreAt, {buffer, index, 777}, line, 1);
  }
};

TEST_F(Fault, UsesAssertionLineWhenLineTableGivesCaller) {
  load_dump("assert");
  EXPECT_EQ(get_only_finding().device_stack.size(), 1);
  for (auto& [address, frames] : get_process().state->devices.at(0).frames) frames.at(0).line = 93;
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.location->line, 38);
  EXPECT_EQ(finding.location->file, finding.device_stack.at(1).file);
  EXPECT_EQ(finding.device_stack.at(1).line, 93);
}

TEST_F(Fault, IdentifiesThreadBufferAndLaunch) {
  incident.job.guarded = true;
  allocate_buffer(kFencedBuffer, kSize);
  launch_store_at(kFencedBuffer, 5, 80);
  launch_store_at(kFencedBuffer, 1 << 16, 88);
  launch_kernel("_Z4fillPfi", {kFencedBuffer, 1}, 90, 1);
  load_dump("fenced_write_errbar");
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.summary, "out-of-bounds write in kernel store_at");
  EXPECT_EQ(finding.details.at(0),
            "Thread (9,0,0) of block (6,0,0) wrote 4 bytes, just past the end of argument 1 (256 KiB).");
  EXPECT_EQ(finding.location->line, 16);
  EXPECT_EQ(finding.find_buffer()->offset, kSize);
  EXPECT_EQ(finding.find_buffer()->allocated_at.at(0).line, 70);
  EXPECT_EQ(finding.launch->launched_at.at(0).line, 88);
  EXPECT_EQ(finding.launch->number, 2);
  EXPECT_EQ(finding.launch->arguments.at(1).value, "65536");
  EXPECT_THAT(finding.inferred, Not(Contains(InferredField::buffer)));
}

TEST_F(Fault, ReportsOnlyValuesCommonToAllCandidates) {
  allocate_buffer(kFarWriteBuffer, kSize);
  launch_store_at(kFarWriteBuffer, 5, 80);
  launch_store_at(kFarWriteBuffer, 1LL << 34, 88);
  load_dump("far_write");
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.kernel, "store_at");
  EXPECT_FALSE(finding.get_access().thread || finding.get_access().address || finding.launch->number);
  EXPECT_THAT(finding.launch->launched_at, IsEmpty());
  EXPECT_EQ(finding.launch->arguments.at(0).buffers.at(0).size, kSize);
  EXPECT_EQ(finding.launch->arguments.at(1).value, "");
  EXPECT_EQ(finding.launch->arguments.at(2).value, "777");
}

TEST_F(Fault, NeverSuggestsGuardWithoutUninitCheck) {
  allocate_buffer(kFarWriteBuffer, kSize);
  launch_store_at(kFarWriteBuffer, 1LL << 34);
  load_dump("far_write");
  const auto expect_options = [&](const std::string& options) {
    EXPECT_EQ(build_report().next_command, "cuwarden run " + options + " -- ./app 'two words'");
  };
  expect_options("--sanitize");
  incident.job.sanitizer.emplace().checks = {.memory = true};
  expect_options("--sanitize");
  incident.job.sanitizer->checks.uninit = true;
  expect_options("--guard --sanitize");
  incident.job.sanitizer->counters.unchecked_launches[std::to_underlying(trace::UncheckedReason::over_budget)] = 1;
  expect_options("--sanitize");
}

TEST_F(Fault, FindsGraphNodeAndItsFreedBuffer) {
  allocate_buffer(kFarWriteBuffer, kSize);
  capture_kernel(kStoreAt, {kFarWriteBuffer, 0, 777}, 81, 1);
  replay_graph(85).finished = true;
  free_buffer(kFarWriteBuffer);
  replay_graph(86);
  load_dump("far_write");
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.kind, Kind::use_after_free);
  EXPECT_THAT(finding.inferred, Contains(InferredField::kind));
  EXPECT_EQ(finding.launch->replay, 2);
  EXPECT_EQ(finding.launch->captured_at.at(0).line, 81);
  EXPECT_EQ(finding.launch->launched_at.at(0).line, 86);
  EXPECT_EQ(finding.find_buffer()->freed_at.at(0).line, 75);
}

TEST_F(Fault, IgnoresFreeAfterLaunch) {
  allocate_buffer(kFarWriteBuffer, kSize);
  launch_store_at(kFarWriteBuffer, 1LL << 34);
  free_buffer(kFarWriteBuffer);
  load_dump("far_write");
  EXPECT_EQ(get_only_finding().kind, Kind::out_of_bounds);
  EXPECT_FALSE(get_only_finding().find_buffer());
}

TEST_F(Fault, FingerprintDependsOnlyOnFaultClassAndLine) {
  const auto get_fingerprint = [](const std::string& name) {
    return diagnose_incident(incident::collect_dump("dumps/" + name + ".core")).findings.at(0).fingerprint;
  };
  allocate_buffer(kFencedBuffer, kSize);
  launch_store_at(kFencedBuffer, 1 << 16);
  load_dump("fenced_write_errbar");
  EXPECT_EQ(get_only_finding().fingerprint, get_fingerprint("full_grid_errbar"));
  EXPECT_EQ(get_fingerprint("fenced_write"), get_fingerprint("far_write"));
  EXPECT_NE(get_fingerprint("far_read"), get_fingerprint("far_write"));
}

TEST_F(Fault, ListsInFlightKernelsWithoutDump) {
  launch_kernel("_Z4donev").finished = true;
  launch_kernel("_Z5firstv");
  launch_kernel("_Z6secondv");
  get_process().dump_disabled_reason = trace::DumpDisabledReason::mps;
  record_fault(716);
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.kind, Kind::misaligned);
  EXPECT_EQ(finding.kernel, "");
  ASSERT_EQ(finding.in_flight.size(), 2);
  EXPECT_EQ(finding.in_flight[0].kernel, "first");
  EXPECT_THAT(join_sentences(finding), HasSubstr("MPS"));
}

TEST_F(Fault, SuggestsWorkaroundsForLaunchTimeout) {
  launch_kernel("_Z4slowv");
  now += 5 * kSecond;
  launch_kernel("_Z6behindv");
  get_process().streams = {{.id = 1, .queued = 2, .next_marker = 1}};
  record_fault(702);
  incident.machine.gpus = {{{.index = 1, .pci = "0000:5e:00", .name = "NVIDIA T4", .display = false}}};
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.summary, "launch timeout in kernel slow");
  EXPECT_THAT(join_sentences(finding), HasSubstr("ran for about 5 s"));
  EXPECT_THAT(join_sentences(finding), HasSubstr("GPU 1 (T4, 0000:5e:00), which has no display"));
  EXPECT_THAT(build_report().next_command, HasSubstr("--slice"));
}

}  // namespace
}  // namespace cuwarden::diagnose
