#include "supervise/monitor/hang_detector.h"

#include <gtest/gtest.h>

namespace cuwarden::supervise {
namespace {

const Stall kStall{.start_time = to_time_point(100), .stream = 1};
const trace::Stream kStalledStream{.id = 1, .progress_time = 100, .running = true};

TEST(HangStartTime, AdvancesWithAnotherStreamUntilAThreadBlocks) {
  trace::Status status{.streams = {kStalledStream, {.id = 2, .progress_time = 900}}};
  EXPECT_EQ(get_hang_start_time(kStall, status, false, {}), to_time_point(900));
  status.threads = {{.in_driver = true, .call = "cuStreamSynchronize", .call_start_time = 300}};
  EXPECT_EQ(get_hang_start_time(kStall, status, false, {}), to_time_point(300));
}

TEST(HangStartTime, IgnoresTheOutputOfAProcessThatPollsTheDriver) {
  trace::Status status{.streams = {kStalledStream}};
  const ProgressTimes progress{.process_write = to_time_point(900)};
  EXPECT_EQ(get_hang_start_time(kStall, status, false, progress), to_time_point(900));
  status.threads = {{.call = "cuEventQuery", .call_start_time = 800}};
  EXPECT_EQ(get_hang_start_time(kStall, status, false, progress), kStall.start_time);
}

TEST(HangStartTime, AdvancesWithPeerGpuWorkOnlyForACollective) {
  const trace::Status status{.streams = {kStalledStream}, .threads = {{.in_driver = true, .call_start_time = 100}}};
  const ProgressTimes progress{.job_gpu_work = to_time_point(900)};
  EXPECT_EQ(get_hang_start_time(kStall, status, true, progress), to_time_point(900));
  EXPECT_EQ(get_hang_start_time(kStall, status, false, progress), kStall.start_time);
}

}  // namespace
}  // namespace cuwarden::supervise
