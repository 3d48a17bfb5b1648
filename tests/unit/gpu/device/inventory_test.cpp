#include "gpu/device/inventory.h"

#include <gmock/gmock.h>

#include <array>

namespace cuwarden::gpu {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

const std::vector<Gpu> kGpus{{0, "GPU-ab12cd34-0000", "0000:3b:00", "H100"},
                             {1, "GPU-ab99ef00-1111", "0000:5e:00", "H100"},
                             {2, "GPU-12345678-2222", "0001:3b:00", "H100"}};

TEST(FindGpu, AcceptsEveryIdNotation) {
  for (const char* id : {"1", " 1\r", "GPU-ab99ef00-1111", "gpu-AB9", "ab99ef00-1111", "0000:5e:00", "00000000:5E:00.0",
                         "5e:00.0", "PCI:0000:5e:00"}) {
    EXPECT_EQ(find_gpu(kGpus, id).index, 1) << id;
  }
}

TEST(FindGpu, RejectsUnknownOrAmbiguousId) {
  for (const char* id : {"3", "", "-1", "1x", "0,1", "0 1", "GPU-", "0000:99:00"}) {
    EXPECT_THAT([&] { find_gpu(kGpus, id); },
                ThrowsMessage<std::invalid_argument>(HasSubstr("GPU 2 (H100, 0001:3b:00)")))
        << id;
  }
  EXPECT_THAT([] { find_gpu(kGpus, "GPU-ab"); }, ThrowsMessage<std::invalid_argument>(HasSubstr("more than one")));
}

std::vector<int> list_visible_indices(const char* list) {
  list != nullptr ? setenv("CUDA_VISIBLE_DEVICES", list, 1) : unsetenv("CUDA_VISIBLE_DEVICES");
  std::vector<int> indices;
  for (const Gpu& gpu : list_visible_gpus(kGpus)) indices.push_back(gpu.index);
  return indices;
}

TEST(ListVisibleGpus, ParsesVisibleDevicesLikeCuda) {
  EXPECT_THAT(list_visible_indices("2,0"), ElementsAre(2, 0));
  EXPECT_THAT(list_visible_indices("GPU-123, GPU-ab12"), ElementsAre(2, 0));
  EXPECT_THAT(list_visible_indices("0,2,-1,1"), ElementsAre(0, 2));
  EXPECT_THAT(list_visible_indices("1,1"), IsEmpty());
  EXPECT_THAT(list_visible_indices(""), IsEmpty());
  EXPECT_THAT(list_visible_indices(nullptr), ElementsAre(0, 1, 2));
}

TEST(FormatUuid, MatchesNvidiaSmiFormat) {
  const std::array<uint8_t, 16> bytes{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 255};
  EXPECT_EQ(format_uuid(bytes.data()), "GPU-00010203-0405-0607-0809-0a0b0c0d0eff");
}

}  // namespace
}  // namespace cuwarden::gpu
