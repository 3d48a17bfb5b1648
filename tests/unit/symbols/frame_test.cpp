#include "symbols/frame.h"

#include <gmock/gmock.h>

namespace cuwarden::symbols {
namespace {

TEST(FindUserFrame, SkipsSystemHeaders) {
  const std::vector<Frame> frames = {{"atomicAdd", "/opt/cu13/include/sm_20_atomic_functions.hpp", 84},
                                     {"anonymous"},
                                     {"put", "/home/user/cuda/include/grid.h", 3},
                                     {"kernel", "/home/user/a.cu", 9}};
  EXPECT_EQ(find_user_frame(frames), &frames[2]);
  EXPECT_EQ(find_user_frame(std::span(frames).first(2)), frames.data());
  EXPECT_EQ(find_user_frame(std::span(frames).subspan(1, 1)), nullptr);
}

TEST(FindUserFrame, AcceptsProjectHeadersWithToolkitLikeNames) {
  const auto is_user_header = [](const char* path) {
    const std::vector<Frame> frames = {{"inlined", path, 3}, {"kernel", "/project/a.cu", 9}};
    return find_user_frame(frames) == frames.data();
  };
  for (const char* path :
       {"/project/include/cuda_utils.h", "/project/include/device_span.cuh", "/p/include/cuda/a.cuh"}) {
    EXPECT_TRUE(is_user_header(path)) << path;
  }
  for (const char* path : {"/cu/include/cuda_fp16.hpp", "/cu/include/cuda/barrier", "/cu/include/cuda/std/span"}) {
    EXPECT_FALSE(is_user_header(path)) << path;
  }
}

}  // namespace
}  // namespace cuwarden::symbols
