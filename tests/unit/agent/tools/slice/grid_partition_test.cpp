#include "agent/tools/slice/grid_partition.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace cuwarden::agent::slice {
namespace {

RC_GTEST_PROP(GridPartition, BoxesCoverEachBlockOnceAndInOrder, ()) {
  const auto side = rc::gen::inRange<uint32_t>(1, 12);
  const Dim3 grid{*side, *side, *side};
  for (uint64_t block_count = 0; block_count < get_volume(grid);) {
    const uint64_t limit = *rc::gen::inRange<uint64_t>(1, 300);
    const auto [origin, size] = get_next_box(grid, block_count, limit);
    RC_ASSERT(get_volume(size) >= 1U && get_volume(size) <= limit);
    for (uint32_t z = origin[2]; z < origin[2] + size[2]; ++z) {
      for (uint32_t y = origin[1]; y < origin[1] + size[1]; ++y) {
        RC_ASSERT(origin[0] + size[0] <= grid[0] && y < grid[1] && z < grid[2]);
        RC_ASSERT((z * grid[1] + y) * grid[0] + origin[0] == block_count);
        block_count += size[0];
      }
    }
  }
}

TEST(GridPartition, UsesCompleteRowsAndPlanesWithinLimit) {
  EXPECT_EQ(get_next_box({65000, 60, 1}, 0, 200'000).size, (Dim3{65000, 3, 1}));
  EXPECT_EQ(get_next_box({10, 10, 50}, 300, 1000).size, (Dim3{10, 10, 10}));
  EXPECT_EQ(get_next_box({INT32_MAX, 65535, 65535}, uint64_t{INT32_MAX} * 65535 * 65534, 9).origin,
            (Dim3{0, 0, 65534}));
}

TEST(GridPartition, SlicesStayUnderTheBudgetAndTheLimit) {
  EXPECT_EQ(get_waves_per_slice(100'000, 2000), 45);
  EXPECT_EQ(get_waves_per_slice(100'000, 0), kMaxWaves);
  EXPECT_EQ(get_waves_per_slice(100'000, 500'000), 1);
}

}  // namespace
}  // namespace cuwarden::agent::slice
