#include "selftest/check_command.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

namespace cuwarden::selftest {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const std::vector<gpu::Gpu> kMachineGpus{{0, "GPU-aaaa0000", "0000:3b:00", "H100"},
                                         {1, "GPU-bbbb1111", "0000:5e:00", "H100"},
                                         {2, "GPU-cccc2222", "0000:86:00", "H100"}};

std::vector<int> select_indices(const std::vector<std::string>& gpu_ids) {
  const std::vector<gpu::Gpu> selected = select_gpus(kMachineGpus, gpu_ids).value();
  std::vector<int> indices(selected.size());
  std::ranges::transform(selected, indices.begin(), &gpu::Gpu::index);
  return indices;
}

TEST(SelectGpus, SortsAndDeduplicatesIdsRegardlessOfVisibleDevices) {
  setenv("CUDA_VISIBLE_DEVICES", "1", 1);
  EXPECT_THAT(select_indices({"2", "GPU-aaaa", "0000:86:00"}), ElementsAre(0, 2));
}

TEST(SelectGpus, DefaultsToVisibleDevices) {
  setenv("CUDA_VISIBLE_DEVICES", "2,1", 1);
  EXPECT_THAT(select_indices({}), ElementsAre(1, 2));
  setenv("CUDA_VISIBLE_DEVICES", "", 1);
  EXPECT_THAT(select_indices({}), IsEmpty());
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_THAT(select_indices({}), ElementsAre(0, 1, 2));
}

TEST(SelectGpus, RejectsUnknownIdOnlyIfDriverListsGpus) {
  EXPECT_THAT(select_gpus(kMachineGpus, {"0", "7"}).error(), HasSubstr("no GPU matches '7'"));
  EXPECT_THAT(select_gpus({}, {"7"}).value(), IsEmpty());
}

}  // namespace
}  // namespace cuwarden::selftest
