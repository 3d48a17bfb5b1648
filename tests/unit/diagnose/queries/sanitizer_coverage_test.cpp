#include "diagnose/queries/sanitizer_coverage.h"

#include <gtest/gtest.h>

namespace cuwarden::diagnose {
namespace {

TEST(SanitizerCoverage, IsSilentIfEveryLaunchWasChecked) {
  EXPECT_FALSE(describe_sanitizer_coverage({.checked_launches = 5, .filled_buffers = 3}));
}

TEST(SanitizerCoverage, NamesMainReasonsAndOptions) {
  EXPECT_EQ(describe_sanitizer_coverage({.checked_launches = 1, .unchecked_launches = {9}}),
            "--sanitize checked 1 of 10 launches (10%). It skipped 9 that exceeded the budget. To cover the rest, omit "
            "--sanitize-budget.");
  EXPECT_EQ(
      describe_sanitizer_coverage({.checked_launches = 4, .unchecked_launches = {2, 3, 1}}),
      "--sanitize checked 4 of 10 launches (40%). It skipped 3 that did not match the pattern; 2 that exceeded the "
      "budget; 1 more. To cover more, omit --sanitize-kernels and --sanitize-budget.");
}

TEST(SanitizerCoverage, ReportsPartlyCheckedLaunches) {
  EXPECT_EQ(
      describe_sanitizer_coverage({.checked_launches = 5, .bulk_copy_launches = 1, .pooled_launches = 2}),
      "--sanitize checked 5 of 5 launches (100%). It did not check the bulk (TMA) copies of 1 launch. In 2 launches "
      "it knew only the bounds of a framework's pool, not of each array. No option covers the rest.");
}

TEST(SanitizerCoverage, ReportsUnfilledBuffersAndDeviceHeap) {
  EXPECT_EQ(describe_sanitizer_coverage({.checked_launches = 5, .filled_buffers = 3, .unfilled_buffers = 1}),
            "--sanitize checked 5 of 5 launches (100%). It could not see uninitialized reads of 1 of 4 buffers (25%), "
            "allocated in a graph capture, under --guard or MPI, or over --sanitize-budget.");
  EXPECT_EQ(describe_sanitizer_coverage({.checked_launches = 5, .device_heap_processes = 1}),
            "--sanitize checked 5 of 5 launches (100%). A kernel calls malloc, so only some freed memory was checked. "
            "No option covers the rest.");
}

}  // namespace
}  // namespace cuwarden::diagnose
