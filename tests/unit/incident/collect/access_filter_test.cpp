#include <gmock/gmock.h>

#include <format>

#include "code/container/cubin.h"
#include "diagnose/diagnose.h"
#include "unit/incident/session_fixture.h"

namespace cuwarden::incident {
namespace {

class AccessFilterTest : public SessionTest {
 protected:
  // Returns an overrun by the first launch.
  trace::InvalidAccess make_overrun() const {
    return {.launch = {.time = trace::read_monotonic_clock(), .context = 1, .kernel = kernel, .number = 1},
            .width = 4,
            .address = kBufferAddress + kBufferBytes,
            .buffer = {.address = kBufferAddress, .size = kBufferBytes, .context = 1},
            .argument = 1,
            .is_origin_known = true,
            .count = 1};
  }

  auto diagnose_saved_incident() {
    return diagnose::diagnose_incident(load_incident(collect_and_save({.sanitizer = SanitizerCoverage{}})));
  }
};

TEST_F(AccessFilterTest, KeepsStacksAndArgumentsOfOldLaunch) {
  add_allocation(kBufferAddress, kBufferBytes, 0);
  add_launch(65536, 0);
  trace::InvalidAccess access = make_overrun();
  access.buffer.allocated_stack = add_python_stack(1);
  access.launch.stack = add_python_stack(2);
  for (int index = 0; index < 1000; ++index) {
    writer->add_diagnostic(trace::UncheckedKernel{kernel});
    add_launch(index, 0);
  }
  writer->add_diagnostic(access);
  writer->get_header().streams[0].completed = writer->get_header().streams[0].queued.load();

  const auto finding = diagnose_saved_incident().findings.at(0);
  EXPECT_EQ(finding.launch->launched_at.at(0).text, "step()");
  EXPECT_EQ(finding.launch->arguments.at(0).buffers.at(0).size, kBufferBytes);
  EXPECT_EQ(finding.launch->arguments.at(1).value, "65536");
  EXPECT_EQ(finding.find_buffer()->allocated_at.at(0).text, "import torch");
}

TEST_F(AccessFilterTest, MergesInstructionsByLineOfSavedCubin) {
  const MappedFile file(PROPERTIES_CUBINS "/sm_90.cubin");
  fs::copy_file(PROPERTIES_CUBINS "/sm_90.cubin", session / std::format("1-1.{}.cubin", kernel));
  const auto functions = code::Cubin::parse_image(file.get_bytes())->list_functions();
  const auto function =
      std::ranges::find_if(functions, [](const code::Function& it) { return it.name.contains("count_up"); });
  trace::InvalidAccess access = make_overrun();
  access.section = function->section;
  constexpr uint64_t kInstructionCount = 8;
  for (; access.offset < 16 * kInstructionCount; access.offset += 16) writer->add_diagnostic(access);

  const auto findings = diagnose_saved_incident().findings;
  EXPECT_LT(findings.size(), kInstructionCount);
  uint64_t count = 0;
  for (const auto& finding : findings) {
    EXPECT_THAT(finding.location.value().file, ::testing::EndsWith("kernel_properties.cu"));
    count += finding.get_details<finding::FaultDetails>().count;
  }
  EXPECT_EQ(count, kInstructionCount);
}

TEST_F(AccessFilterTest, KeepsEachErrorOfOneLocation) {
  trace::InvalidAccess access = make_overrun();
  using enum trace::AccessError;
  for (const trace::AccessError error : {bounds, uninitialized, index_overflow, uninitialized}) {
    access.error = error;
    writer->add_diagnostic(access);
  }
  std::map<std::string_view, uint64_t> counts;
  for (const auto& finding : diagnose_saved_incident().findings)
    counts[to_string(finding.kind)] = finding.get_details<finding::FaultDetails>().count;
  EXPECT_EQ(counts, (decltype(counts){{"out-of-bounds", 1}, {"uninitialized-read", 2}, {"index-overflow", 1}}));
}

TEST_F(AccessFilterTest, BoundsIncidentAndCountsOmittedInstructions) {
  trace::InvalidAccess access = make_overrun();
  for (; access.argument <= 5'000; ++access.argument) writer->add_diagnostic(access);
  const auto report = diagnose_saved_incident();
  EXPECT_EQ(report.findings.size(), 256);
  EXPECT_THAT(report.notes.back(), ::testing::HasSubstr("4,744 more instructions"));
  EXPECT_LT(compute_directory_size(report.incident_directory), 1'000'000);
}

TEST_F(AccessFilterTest, CollectsNoIncidentForUncheckedKernel) {
  writer->add_diagnostic(trace::UncheckedKernel{kernel});
  EXPECT_FALSE(should_collect_incident(session, {.exit = ExitStatus{}}));
}

}  // namespace
}  // namespace cuwarden::incident
