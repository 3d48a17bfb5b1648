#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

constexpr uint64_t kCheckedBuffer = 0x7f3100bc0000;  // as in fenced_write_errbar.core

class InvalidAccesses : public IncidentBuilder {
 protected:
  InvalidAccesses() { incident.job.sanitizer.emplace(); }

  // Adds a 4-byte write at `offset` of argument 1, which is the last live buffer. `line` is 0 without line information.
  trace::InvalidAccess& add_access(int64_t offset, uint32_t line = 41) {
    const trace::Allocation buffer = get_process().live.back();
    const trace::OperationRecord launch = make_kernel_launch("_Z8store_atPfxi", {buffer.address, 5, 777}, 88, 1);
    auto& diagnostics = get_process().diagnostics;
    get_process().access_evidence[diagnostics.size()] = {{{"store_at", line != 0 ? "/home/u/faults.cu" : "", line}},
                                                         launch.arguments};
    return std::get<trace::InvalidAccess>(
        diagnostics.emplace_back(trace::InvalidAccess{.launch = launch,
                                                      .offset = 0x40 + 16 * diagnostics.size(),
                                                      .access = trace::AccessKind::write,
                                                      .width = 4,
                                                      .address = buffer.address + offset,
                                                      .thread = {9, 0, 0},
                                                      .block = {6, 0, 0},
                                                      .buffer = buffer,
                                                      .argument = 1,
                                                      .is_origin_known = true,
                                                      .count = 1}));
  }

  trace::InvalidAccess& add_uninitialized_read(int64_t offset, uint32_t line = 41) {
    trace::InvalidAccess& access = add_access(offset, line);
    access.access = trace::AccessKind::read;
    access.error = trace::AccessError::uninitialized;
    return access;
  }

  std::vector<Kind> list_kinds() {
    std::vector<Kind> kinds;
    for (const Finding& finding : build_report().findings) kinds.push_back(finding.kind);
    return kinds;
  }

  trace::InvalidAccess& add_private_access(trace::CheckedSpace space, int64_t offset) {
    allocate_buffer(kCheckedBuffer, 1000);
    trace::InvalidAccess& access = add_access(0);
    access.space = space;
    access.address = offset;
    access.buffer = {.size = 128};
    access.argument = 0;
    return access;
  }
};

TEST_F(InvalidAccesses, ReportsLineThreadBufferAndLaunch) {
  allocate_buffer(kCheckedBuffer, 1000, 70);
  add_access(1008).count = 2418;
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.summary, "out-of-bounds write in kernel store_at");
  EXPECT_THAT(
      finding.details,
      ElementsAre("Thread (9,0,0) of block (6,0,0) wrote 4 bytes, 8 bytes past the end of argument 1 (1000 bytes).",
                  "This line made 2,418 such accesses, over all threads and launches."));
  EXPECT_EQ(finding.location->line, 41);
  EXPECT_EQ(finding.find_buffer()->allocated_at.at(0).line, 70);
  EXPECT_EQ(finding.launch->launched_at.at(0).line, 88);
  EXPECT_THAT(finding.inferred, IsEmpty());
}

TEST_F(InvalidAccesses, KeepsFingerprintsOfFirstRelease) {
  allocate_buffer(kCheckedBuffer, 1000);
  add_access(1000, 41);
  add_access(1000, 0);
  const Report report = build_report();
  EXPECT_EQ(report.findings.at(0).fingerprint, "37958b30e0");
  EXPECT_EQ(report.findings.at(1).fingerprint, "eb096597be");
}

TEST_F(InvalidAccesses, ReportsFreeOfStalePointer) {
  allocate_buffer(kCheckedBuffer, 1000);
  trace::InvalidAccess& access = add_access(16);
  free_buffer(kCheckedBuffer, 75);
  access.buffer = get_process().freed.back();
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.kind, Kind::use_after_free);
  EXPECT_THAT(finding.details, ElementsAre(HasSubstr("at offset 16 of argument 1 (1000 bytes, freed).")));
  EXPECT_EQ(finding.find_buffer()->freed_at.at(0).line, 75);
}

TEST_F(InvalidAccesses, NamesSharedArrayOnlyIfCodeShowsIt) {
  trace::InvalidAccess& access = add_private_access(trace::CheckedSpace::shared, -4);
  EXPECT_THAT(get_only_finding().details.at(0), HasSubstr("4 bytes before the start of a shared array of 128 bytes."));
  access.is_origin_known = false;
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.kind, Kind::shared_out_of_bounds);
  EXPECT_THAT(finding.details.at(0), HasSubstr("of its block's 128 bytes of shared memory."));
  EXPECT_FALSE(finding.get_access().address);
}

TEST_F(InvalidAccesses, ReportsStackOverrun) {
  add_private_access(trace::CheckedSpace::stack, 128);
  EXPECT_THAT(get_only_finding().details.at(0), HasSubstr("just past the end of its own stack (128 bytes)."));
}

TEST_F(InvalidAccesses, NamesVariableAndArgumentWithoutRecordedArguments) {
  allocate_buffer(kCheckedBuffer, 1000);
  trace::InvalidAccess& access = add_access(998);
  get_process().access_evidence.clear();
  EXPECT_THAT(get_only_finding().details,
              ElementsAre(HasSubstr("that argument 1 points into"), HasSubstr("runs over its end")));
  access.variable = {"_ZN2ns5tableE"};
  EXPECT_THAT(get_only_finding().details.at(0), HasSubstr("of variable ns::table (1000 bytes)"));
}

TEST_F(InvalidAccesses, RecognizesWrappedIndices) {
  allocate_buffer(kCheckedBuffer, 12 * 1024 * kMiB);
  add_access(4 * int64_t{INT32_MIN}, 41);
  add_access(4 * int64_t{UINT32_MAX}, 42);
  add_access(-4, 43);
  const Report report = build_report();
  EXPECT_THAT(report.findings.at(0).details.at(1), HasSubstr("Its index was -2147483648"));
  EXPECT_THAT(report.findings.at(1).details.at(1), HasSubstr("went below zero, to -1,"));
  EXPECT_EQ(report.findings.at(2).details.size(), 1);
}

TEST_F(InvalidAccesses, MergesByLineAccessTypeAndArgument) {
  allocate_buffer(kCheckedBuffer, 1000);
  for (const uint32_t line : {41, 41, 42, 0, 0, 0}) add_access(1000, line);
  add_access(1000, 41).access = trace::AccessKind::read;
  add_access(1000, 41).argument = 2;
  std::vector<uint64_t> counts;
  for (const Finding& finding : build_report().findings) counts.push_back(finding.get_details<FaultDetails>().count);
  EXPECT_THAT(counts, ElementsAre(2, 1, 3, 1, 1));
}

TEST_F(InvalidAccesses, ListsOtherRanksUnderOneFinding) {
  for (const int rank : {0, 1}) {
    add_process(200 + rank, rank);
    allocate_buffer(kCheckedBuffer, 1000);
    add_access(1000);
  }
  EXPECT_EQ(get_only_finding().related_processes.at(0).rank, 1);
}

TEST_F(InvalidAccesses, ReportsReplayAndCaptureOfGraph) {
  allocate_buffer(kCheckedBuffer, 1000);
  add_access(1000).launch.graph = 5;
  get_process().access_evidence.at(0).replay_stack = add_stack_at_line(99);
  const Launch launch = *get_only_finding().launch;
  EXPECT_EQ(launch.replay, 1);
  EXPECT_EQ(launch.launched_at.at(0).line, 99);
  EXPECT_EQ(launch.captured_at.at(0).line, 88);

  get_process().access_evidence.at(0).replay_stack =
      std::get<trace::InvalidAccess>(get_process().diagnostics.at(0)).launch.stack;
  EXPECT_THAT(get_only_finding().launch->captured_at, IsEmpty());
}

TEST_F(InvalidAccesses, ReplacesOnlyFaultThatItCaused) {
  allocate_buffer(kCheckedBuffer, 4096);
  allocate_buffer(kCheckedBuffer + 64 * kMiB, 4096);
  add_access(4096, 3);
  get_process().live.pop_back();
  load_dump("fenced_write_errbar");  // at line 16
  EXPECT_EQ(build_report().findings.size(), 2);

  add_access(256 << 10, 16);
  incident.job.suppressions = {{.kind = "out-of-bounds", .kernel_pattern = "*"}};
  const Finding finding = get_only_finding();
  EXPECT_TRUE(finding.is_from_sanitizer());
  EXPECT_EQ(finding.location->line, 16);
  EXPECT_EQ(finding.error, 700);
}

TEST_F(InvalidAccesses, ReportsUninitializedReadWithAllocation) {
  allocate_buffer(kCheckedBuffer, 1000, 70);
  trace::InvalidAccess& access = add_uninitialized_read(16);
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.summary, "read of uninitialized memory in kernel store_at");
  EXPECT_THAT(finding.details,
              ElementsAre("Thread (9,0,0) of block (6,0,0) read 4 bytes, at offset 16 of argument 1 (1000 bytes).",
                          HasSubstr("Nothing had written")));
  EXPECT_THAT(finding.advice, ElementsAre(HasSubstr("cudaMemset")));
  EXPECT_EQ(finding.find_buffer()->allocated_at.at(0).line, 70);

  access.buffer.kind = trace::MemoryKind::tensor;
  access.access = trace::AccessKind::atomic;
  access.is_origin_known = false;
  const Finding tensor_finding = get_only_finding();
  EXPECT_EQ(tensor_finding.summary, "atomic update of uninitialized memory in kernel store_at");
  EXPECT_THAT(tensor_finding.advice, ElementsAre(HasSubstr("torch.zeros()")));
  EXPECT_THAT(tensor_finding.inferred, IsEmpty());
}

TEST_F(InvalidAccesses, ReportsUninitializedSharedMemory) {
  trace::InvalidAccess& access = add_private_access(trace::CheckedSpace::shared, 8);
  access.access = trace::AccessKind::read;
  access.error = trace::AccessError::uninitialized;
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.summary, "read of uninitialized shared memory in kernel store_at");
  EXPECT_THAT(finding.details.at(0), HasSubstr("at offset 8 of a shared array of 128 bytes."));
  EXPECT_THAT(finding.advice, ElementsAre(HasSubstr("__syncthreads()")));
}

TEST_F(InvalidAccesses, ListsUninitializedReadOfUnknownBufferBeforeFault) {
  allocate_buffer(kCheckedBuffer, 4096);
  trace::InvalidAccess& access = add_uninitialized_read(256 << 10, 16);
  access.buffer = {};
  access.argument = 0;
  load_dump("fenced_write_errbar");  // at the same line and address
  const Report report = build_report();
  ASSERT_EQ(report.findings.size(), 2);
  EXPECT_FALSE(report.findings[0].find_buffer());
  EXPECT_THAT(report.findings[0].details, ElementsAre(HasSubstr("read 4 bytes, at 0x7f3100c00000."), ::testing::_,
                                                      HasSubstr("may have caused the later out-of-bounds write")));
  EXPECT_EQ(report.findings[1].error, 700);
  EXPECT_EQ(get_failure_index(report.findings), 1);

  incident.job.suppressions = {{.kind = "uninitialized-read", .kernel_pattern = "*"}};
  EXPECT_THAT(list_kinds(), ElementsAre(Kind::out_of_bounds));
}

TEST_F(InvalidAccesses, MovesUninitializedReadOnlyBeforeAccessOfSameLaunch) {
  allocate_buffer(kCheckedBuffer, 1000);
  const trace::Operation launch = add_access(1000).launch;
  trace::InvalidAccess& access = add_uninitialized_read(0);
  EXPECT_THAT(list_kinds(), ElementsAre(Kind::out_of_bounds, Kind::uninitialized_read));
  access.launch = launch;
  EXPECT_THAT(list_kinds(), ElementsAre(Kind::uninitialized_read, Kind::out_of_bounds));
}

TEST_F(InvalidAccesses, ReportsExactAndWrappedIndex) {
  allocate_buffer(kCheckedBuffer, 32 * 1024 * kMiB);
  trace::InvalidAccess& access = add_access(0);
  access.error = trace::AccessError::index_overflow;
  access.address = (uint64_t{1} << 32) + 5;
  const Finding finding = get_only_finding();
  EXPECT_EQ(finding.summary, "32-bit index overflow in kernel store_at");
  EXPECT_THAT(
      finding.details,
      ElementsAre("Thread (9,0,0) of block (6,0,0) computed 4,294,967,301 in 32 bits, which wrapped around to 5.",
                  "The result indexes 4-byte elements of argument 1 (32 GiB), so the write has the wrong address."));
  EXPECT_FALSE(finding.get_access().address || finding.find_buffer()->offset);

  access.address = uint64_t{1} << 31;
  EXPECT_THAT(get_only_finding().details.at(0), HasSubstr("wrapped around to -2,147,483,648."));
  record_fault(700);
  EXPECT_THAT(list_kinds(), ElementsAre(Kind::illegal_address, Kind::index_overflow));
}

TEST_F(InvalidAccesses, KeepsFingerprintOfEachErrorAtOneLine) {
  allocate_buffer(kCheckedBuffer, 1000);
  add_uninitialized_read(0);
  add_uninitialized_read(0).error = trace::AccessError::index_overflow;
  add_uninitialized_read(1000).error = trace::AccessError::bounds;
  std::vector<std::string> fingerprints;
  for (const Finding& finding : build_report().findings) fingerprints.push_back(finding.fingerprint);
  EXPECT_THAT(fingerprints, ElementsAre("81966f70c5", "3f9152e150", "e28b26790a"));
}

TEST_F(InvalidAccesses, AbsorbsCanaryOfSameBuffer) {
  const trace::Allocation buffer = allocate_buffer(kCheckedBuffer, 1000);
  add_access(1000);
  get_process().diagnostics.emplace_back(trace::CorruptedCanary{buffer, kCheckedBuffer + 1000, 4});
  EXPECT_TRUE(get_only_finding().is_from_sanitizer());
}

}  // namespace
}  // namespace cuwarden::diagnose
