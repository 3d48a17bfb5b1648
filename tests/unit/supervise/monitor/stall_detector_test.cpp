#include "supervise/monitor/stall_detector.h"

#include <gtest/gtest.h>

namespace cuwarden::supervise {
namespace {

trace::Stream make_running_stream(trace::Id id, uint64_t completed, uint64_t queued, uint64_t progress) {
  return {.id = id, .context = 1, .queued = queued, .completed = completed, .progress_time = progress, .running = true};
}

trace::Thread make_thread_in_driver(const char* call, uint64_t since) {
  return {.tid = 7, .in_driver = true, .call = call, .call_start_time = since};
}

TEST(StallDetector, IgnoresIdleProcess) {
  const trace::Status status{.streams = {{.id = 1, .queued = 5, .completed = 5}},
                             .threads = {{.tid = 7, .call = "cuMemAlloc"}}};
  EXPECT_FALSE(StallDetector().find_oldest_stall(status));
}

TEST(StallDetector, MeasuresKernelFromLastStreamProgress) {
  const auto stall = StallDetector().find_oldest_stall(
      {.streams = {make_running_stream(3, 4, 9, 100)}, .threads = {make_thread_in_driver("cuCtxSynchronize", 10)}});
  EXPECT_EQ(stall->start_time, to_time_point(100));
  EXPECT_EQ(stall->stream, 3);
}

TEST(StallDetector, MeasuresBlockedThreadFromWhenGpuIsIdle) {
  const auto stall = StallDetector().find_oldest_stall(
      {.streams = {{.id = 1, .progress_time = 50}}, .threads = {make_thread_in_driver("cuMemFree", 10)}});
  EXPECT_EQ(stall->start_time, to_time_point(50));
  EXPECT_EQ(stall->stream, 0);
}

TEST(StallDetector, IgnoresCompilation) {
  EXPECT_FALSE(StallDetector().find_oldest_stall({.threads = {make_thread_in_driver("cuModuleLoadDataEx", 10)}}));
}

TEST(StallDetector, ExcludesTimeBeforeBaseline) {
  StallDetector detector;
  detector.reset_baseline(to_time_point(500));
  EXPECT_EQ(detector.find_oldest_stall({.streams = {make_running_stream(1, 4, 9, 100)}})->start_time,
            to_time_point(500));
  EXPECT_EQ(detector.find_oldest_stall({.threads = {make_thread_in_driver("cuMemAlloc", 10)}})->start_time,
            to_time_point(500));
}

TEST(StallDetector, CountsProgressOfOlderWorkOnAnotherStream) {
  StallDetector detector;
  detector.find_oldest_stall({.streams = {make_running_stream(1, 0, 50, 100), make_running_stream(2, 10, 49, 100)}});
  EXPECT_EQ(
      detector
          .find_oldest_stall({.streams = {make_running_stream(1, 0, 50, 100), make_running_stream(2, 30, 49, 900)}})
          ->start_time,
      to_time_point(900));
}

TEST(StallDetector, IgnoresProgressOfNewerWorkOnAnotherStream) {
  StallDetector detector;
  detector.find_oldest_stall({.streams = {make_running_stream(1, 0, 50, 100), make_running_stream(2, 60, 61, 110)}});
  const auto stall = detector.find_oldest_stall(
      {.streams = {make_running_stream(1, 0, 950, 100), make_running_stream(2, 900, 901, 5000)}});
  EXPECT_EQ(stall->start_time, to_time_point(110));
  EXPECT_EQ(stall->stream, 1);
}

TEST(StallDetector, IgnoresStreamOfFaultedContext) {
  EXPECT_FALSE(StallDetector().find_oldest_stall(
      {.fault_time = 200, .fault_context = 1, .streams = {make_running_stream(1, 4, 9, 100)}}));
}

TEST(StalledOperation, IsTheStreamsFirstUnfinishedOperation) {
  trace::Snapshot snapshot;
  snapshot.kernels = {{1, {"done"}}, {2, {"stuck"}}, {3, {"behind"}}};
  snapshot.operations = {{{.stream = 1, .kernel = 1}, {}, true},
                         {{.stream = 1, .kernel = 2}},
                         {{.stream = 1, .kernel = 3}},
                         {{.kind = trace::OperationKind::host_function, .stream = 2}}};
  EXPECT_EQ(find_stalled_operation(snapshot, 1).kernel, "stuck");
  EXPECT_FALSE(find_stalled_operation(snapshot, 1).is_host_function);
  EXPECT_TRUE(find_stalled_operation(snapshot, 2).is_host_function);
  EXPECT_EQ(find_stalled_operation(snapshot, 0).kernel, "behind");
}

}  // namespace
}  // namespace cuwarden::supervise
