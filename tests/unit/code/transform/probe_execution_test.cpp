// Executes rewritten kernels in the warp interpreter. The reference is the original kernel, each of whose accesses is
// compared with every live buffer.
#include "unit/code/transform/probe_harness.h"

namespace cuwarden::code {
namespace {

constexpr InterpretedKernel kWriteLoadedPointer{"write_loaded_conditionally", PointerKind::loaded, 0, 255, true};
constexpr InterpretedKernel kInterpretedKernels[] = {
    {"read_byte", PointerKind::parameter, 0, 255},
    {"read_neighbors", PointerKind::parameter, 1, 125},
    {"write_vector", PointerKind::parameter, 0, 15},
    {"add_atomically", PointerKind::parameter, 0, 63},
    {"write_conditionally", PointerKind::parameter, 0, 255, true},
    {"read_loaded_pointer", PointerKind::loaded, 0, 255},
    {"read_loaded_neighbors", PointerKind::loaded, 1, 125},
    kWriteLoadedPointer,
    {"read_selected_pointer", PointerKind::selected, 0, 255},
    {"read_shared", PointerKind::none, 0, 95},
    {"read_stack", PointerKind::none, 0, 15},
};

class ProbeExecution : public ::testing::TestWithParam<ExecutionMode> {
 protected:
  static ProbeHarness make_harness(const InterpretedKernel& kernel) {
    return {GetParam().first, GetParam().second, kernel};
  }

  unsigned draw_slot(int row) { return row * kWarpLaneCount + random_() % kWarpLaneCount; }

  std::mt19937 random_{static_cast<uint32_t>(GetParam().first)};  // NOLINT(bugprone-random-generator-seed)
};

TEST_P(ProbeExecution, RecordsExactlyTheInvalidAccesses) {
  for (const InterpretedKernel& kernel : kInterpretedKernels) {
    SCOPED_TRACE(kernel.name);
    if (GetParam().second == RegisterMode::uniform_spill_base && kernel.name == std::string_view("read_stack"))
      continue;
    ProbeHarness harness = make_harness(kernel);
    const LaunchInputs valid = make_valid_inputs(kernel, random_);
    EXPECT_EQ(harness.find_difference(valid), "");
    EXPECT_EQ(harness.invalid_count, 0);
    // Only the first row of loaded pointers needs lookups.
    if (kernel.pointer != PointerKind::selected) {
      EXPECT_LE(harness.call_count, kernel.pointer == PointerKind::loaded ? 2 : 0);
    }

    // A loaded pointer is looked up in the first row, and compared with the cached range in the last.
    for (const int row : {0, kRowCount - 1}) {
      for (const int index : {kernel.first_index - 1, kernel.last_index + 1}) {
        LaunchInputs inputs = valid;
        inputs.indices[draw_slot(row)] = index;
        EXPECT_EQ(harness.find_difference(inputs), "") << "index " << index << " in row " << row;
        EXPECT_EQ(harness.invalid_count, index < 0 && kernel.skips_negative_indices ? 0 : 1);
      }
    }
  }
}

TEST_P(ProbeExecution, CountsAccessesToPaddingAndToFreedAndOtherBuffers) {
  for (const InterpretedKernel& kernel : kInterpretedKernels) {
    if (kernel.pointer == PointerKind::none) continue;
    SCOPED_TRACE(kernel.name);
    ProbeHarness harness = make_harness(kernel);
    LaunchInputs inputs = make_valid_inputs(kernel, random_);
    for (int change = 0; change < 12; ++change) {
      const unsigned slot = draw_slot(change % kRowCount);
      if (kernel.pointer == PointerKind::parameter) {
        inputs.indices[slot] += (1 + change % 2) * (kernel.last_index + 1);
      } else {
        inputs.pointers[slot] = std::array{kFreed.begin, kData.end, kOther.begin, kHeap}[change % 4];
      }
    }
    EXPECT_EQ(harness.find_difference(inputs), "");
    EXPECT_GT(harness.invalid_count, 4);
  }
}

// The first lane's range is cached even if that lane makes no access.
TEST_P(ProbeExecution, IgnoresPointerOfLaneWithoutAccess) {
  ProbeHarness harness = make_harness(kWriteLoadedPointer);
  for (const uint64_t pointer : {uint64_t{0}, uint64_t{1}, kFreed.begin + 8, kMaxValidAddress + 8}) {
    LaunchInputs inputs = make_valid_inputs(kWriteLoadedPointer, random_);
    inputs.pointers[0] = pointer;
    inputs.indices[0] = -1;
    inputs.pointers[draw_slot(1)] = kFreed.begin;
    EXPECT_EQ(harness.find_difference(inputs), "") << pointer;
    EXPECT_EQ(harness.invalid_count, 1);
  }
}

INSTANTIATE_TEST_SUITE_P(, ProbeExecution, ::testing::ValuesIn(kExecutionModes), format_parameter_name);

TEST(ProbeHarness, DetectsInjectedMistakes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  LaunchInputs inputs = make_valid_inputs(kWriteLoadedPointer, random);
  inputs.pointers.back() = kFreed.begin;
  // No spill, no reload, no cache reset, no restored predicates, no counter and no thread index.
  for (const char* mnemonic : {"STL", "LDL", "UMOV", "R2P", "ATOMG", "S2R"}) {
    ProbeHarness harness(90, RegisterMode::spills, kWriteLoadedPointer);
    ASSERT_EQ(harness.find_difference(inputs), "");
    harness.erase_added_instructions(mnemonic);
    EXPECT_NE(harness.find_difference(inputs), "") << mnemonic;
  }
}

}  // namespace
}  // namespace cuwarden::code
