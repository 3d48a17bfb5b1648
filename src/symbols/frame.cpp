#include "symbols/frame.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace cuwarden::symbols {
namespace {

// The toolkit's installation path varies, so its headers are matched by file name. A project's include/cuda_utils.h or
// include/device_math.cuh must not match.
bool is_system_header(std::string_view path) {
  constexpr auto kSystemPathPatterns = std::to_array<std::string_view>({"/include/c++/",
                                                                        "/include/crt/",
                                                                        "/include/cccl/",
                                                                        "/include/cuda/std/",
                                                                        "/include/cuda/__",
                                                                        "/include/cub/",
                                                                        "/include/thrust/",
                                                                        "/include/cooperative_groups",
                                                                        "/include/cuda_awbarrier",
                                                                        "/include/cuda_bf16.h",
                                                                        "/include/cuda_device_runtime_api.h",
                                                                        "/include/cuda_fp16.h",
                                                                        "/include/cuda_fp4.h",
                                                                        "/include/cuda_fp6.h",
                                                                        "/include/cuda_fp8.h",
                                                                        "/include/cuda_pipeline",
                                                                        "/include/cuda_runtime",
                                                                        "/include/device_atomic_functions.h",
                                                                        "/include/device_double_functions.h",
                                                                        "/include/device_functions.h",
                                                                        "/include/sm_2",
                                                                        "/include/sm_3",
                                                                        "/include/sm_6",
                                                                        "/include/curand",
                                                                        "/include/texture_indirect_functions.h",
                                                                        "/include/texture_fetch_functions.h",
                                                                        "/include/surface_indirect_functions.h",
                                                                        "/include/surface_functions.h",
                                                                        "/include/vector_functions",
                                                                        "/triton/language/",
                                                                        "-linux/include/"});
  // libcu++'s public headers, such as <cuda/barrier>, have no extension.
  if (const size_t start = path.find("/include/cuda/");
      start != std::string_view::npos && path.find('.', start) == std::string_view::npos)
    return true;
  return path.starts_with("/usr/include/") ||
         std::ranges::any_of(kSystemPathPatterns, [&](std::string_view pattern) { return path.contains(pattern); });
}

}  // namespace

const Frame* find_user_frame(std::span<const Frame> frames) {
  const Frame* found = nullptr;
  for (const Frame& frame : frames) {
    if (frame.line == 0) continue;
    found = &frame;
    if (!is_system_header(frame.file)) break;
  }
  return found;
}

}  // namespace cuwarden::symbols
