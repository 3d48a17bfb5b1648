#include "unit/code/transform/probe_harness.h"

namespace cuwarden::code {
namespace {

class OverflowProbes : public ::testing::TestWithParam<ExecutionMode> {
 protected:
  static std::vector<ProbeHarness::RecordedSite> run_kernel(const char* kernel, const LaunchInputs& inputs) {
    return ProbeHarness(GetParam().first, GetParam().second, {kernel}, {.index_overflow = true})
        .list_recorded_sites(inputs);
  }
};

TEST_P(OverflowProbes, RecordsExactProduct) {
  LaunchInputs inputs{};
  inputs.indices[3] = 80;
  EXPECT_TRUE(run_kernel("multiply_index", inputs).empty());
  inputs.indices[7] = 0x5555'5556;
  const auto sites = run_kernel("multiply_index", inputs);
  ASSERT_EQ(sites.size(), 1);
  EXPECT_EQ(sites[0].site.kind, SiteKind::index_product);
  EXPECT_EQ(sites[0].site.scale, 1);
  EXPECT_EQ(sites[0].record.address, uint64_t{0x5555'5556} * kRowCount);
  EXPECT_EQ(sites[0].record.thread[0], 7);
}

// The product is 2 modulo 2^64, and both of its halves wrap.
TEST_P(OverflowProbes, IgnoresHalvesOfWideProduct) {
  LaunchInputs inputs{};
  inputs.pointers[7] = 0x5555'5555'5555'5556;
  EXPECT_TRUE(run_kernel("multiply_wide_index", inputs).empty());
}

INSTANTIATE_TEST_SUITE_P(, OverflowProbes, ::testing::ValuesIn(kExecutionModes), format_parameter_name);

}  // namespace
}  // namespace cuwarden::code
