#pragma once

#include <chrono>
#include <cstdint>
#include <thread>

namespace cuwarden::supervise {

using namespace std::chrono_literals;

// CLOCK_MONOTONIC, as in the traces.
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline Time to_time_point(uint64_t nanoseconds) { return Time(std::chrono::nanoseconds(nanoseconds)); }

// Polls `predicate` with exponential backoff, for events that have no descriptor. Returns false after `timeout`.
template <class Predicate>
bool wait_until(Predicate predicate, Duration timeout) {
  const Time deadline = Clock::now() + timeout;
  for (Duration interval = 1ms; !predicate(); interval = std::min<Duration>(interval * 2, 16ms)) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(interval);
  }
  return true;
}

}  // namespace cuwarden::supervise
