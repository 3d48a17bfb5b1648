#include "agent/runtime/clock.h"

#include <gtest/gtest.h>

#include <mutex>
#include <thread>

namespace cuwarden::agent {
namespace {

TEST(CallClock, IsMonotonicAcrossThreadsAndNeverExceedsCurrentTime) {
  std::mutex mutex;
  uint64_t latest = 0;
  int violation_count = 0;
  const auto make_calls = [&] {
    CallClock clock;
    for (int call = 0; call < 50'000; ++call) {
      if (call % 7 == 0) clock.read_time();  // concurrently with the other thread
      const std::lock_guard lock(mutex);
      const uint64_t time = call % 101 == 0 ? read_timestamp() : clock.read_time();
      violation_count += int{time < latest || time > read_monotonic_clock()};
      latest = time;
    }
  };
  std::thread other(make_calls);
  make_calls();
  other.join();
  EXPECT_EQ(violation_count, 0);
}

TEST(CallClock, DetectsPauseAfterRapidCalls) {
  CallClock clock;
  for (int calls = 100; calls < 104; ++calls) {
    for (int call = 0; call < calls; ++call) clock.read_time();
    const uint64_t before = read_monotonic_clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_GT(clock.read_time(), before + 30 * kMillisecond);
  }
}

}  // namespace
}  // namespace cuwarden::agent
