#include "diagnose/site/thread_groups.h"

#include <gmock/gmock.h>

#include "symbols/demangle.h"
#include "unit/diagnose/site/dump_fixtures.h"

namespace cuwarden::diagnose {
namespace {

using GroupSummary = std::tuple<ThreadActivity, uint64_t, uint32_t>;

std::vector<GroupSummary> list_thread_groups(const std::string& name) {
  std::vector<GroupSummary> groups;
  for (const StalledKernel& kernel : group_threads(read_dump_state(name))) {
    for (const ThreadGroup& group : kernel.groups)
      groups.emplace_back(group.activity, group.thread_count, symbols::find_user_frame(group.frames)->line);
  }
  return groups;
}

TEST(GroupThreads, FindsTheLockAndTheBarrier) {
  EXPECT_THAT(list_thread_groups("gpu_cases/spin_lock"),
              ::testing::ElementsAre(GroupSummary{ThreadActivity::spinning, 3, 10}));
  EXPECT_THAT(list_thread_groups("gpu_cases/missed_barrier"),
              ::testing::ElementsAre(GroupSummary{ThreadActivity::spinning, 32, 18},
                                     GroupSummary{ThreadActivity::at_barrier, 224, 20}));
}

TEST(GroupThreads, GroupsThreadsByLineWithSmallestGroupFirst) {
  const std::vector<StalledKernel> kernels = group_threads(read_dump_state("hang"));
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_EQ(symbols::get_unqualified_name(kernels[0].kernel.symbol), "wait_for_flag");
  const std::vector<ThreadGroup>& groups = kernels[0].groups;
  ASSERT_EQ(groups.size(), 2);
  EXPECT_EQ(std::tuple(groups[0].activity, groups[0].thread_count, groups[0].frames.at(0).line),
            std::tuple(ThreadActivity::spinning, 1, 46));
  EXPECT_EQ(std::pair(groups[0].block, groups[0].thread), std::pair(Dim3{2}, Dim3{5}));
  EXPECT_EQ(std::tuple(groups[1].activity, groups[1].thread_count, groups[1].frames.at(0).line),
            std::tuple(ThreadActivity::at_barrier, 63, 48));
}

}  // namespace
}  // namespace cuwarden::diagnose
