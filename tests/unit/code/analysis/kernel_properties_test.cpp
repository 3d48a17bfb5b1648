#include "code/analysis/kernel_properties.h"

#include "unit/code/cubin_fixtures.h"

namespace cuwarden::code {
namespace {

class ComputeKernelProperties : public IndexedCubinTest {
 protected:
  KernelProperties compute_properties(std::string_view name) const {
    return compute_kernel_properties(index_, *index_.find_kernel(name));
  }
};

TEST_P(ComputeKernelProperties, IgnoresPropertiesOfOtherKernelsInTheModule) {
  for (const char* name : {"add_one", "count_up", "omit_barrier", "histogram", "add_through", "assert_zero"}) {
    EXPECT_EQ(compute_properties(name), KernelProperties{}) << name;
  }
}

TEST_P(ComputeKernelProperties, DetectsIrreversibleSideEffects) {
  EXPECT_EQ(compute_properties("print_hello"), KernelProperties{.calls_printf = true});
  EXPECT_EQ(compute_properties("use_heap"), (KernelProperties{.calls_device_runtime = true, .uses_device_heap = true}));
  EXPECT_EQ(compute_properties("write_surface"), KernelProperties{.writes_surfaces = true});
}

TEST_P(ComputeKernelProperties, DetectsSourcesOfNondeterminism) {
  EXPECT_TRUE(compute_properties("add_atomically").uses_atomics);
  EXPECT_EQ(compute_properties("read_clock"), KernelProperties{.reads_clock = true});
  EXPECT_EQ(compute_properties("read_sm"), KernelProperties{.reads_sm_id = true});
  EXPECT_EQ(compute_properties("await_flag"), KernelProperties{.has_polling_loop = true});
}

TEST_P(ComputeKernelProperties, DetectsTimeoutOnlyInBoundedPollingLoop) {
  EXPECT_TRUE(compute_properties("await_until_deadline").can_time_out);
  EXPECT_TRUE(compute_properties("await_for_attempts").can_time_out);
  EXPECT_FALSE(compute_properties("await_flag").can_time_out);
  EXPECT_FALSE(compute_properties("sum_volatile").can_time_out);
}

INSTANTIATE_TEST_SUITE_P(Builds, ComputeKernelProperties, kPropertiesBuilds);

}  // namespace
}  // namespace cuwarden::code
