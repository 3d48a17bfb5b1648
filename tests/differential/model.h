// Models CUDA's ordering rules for the queued work with vector clocks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace cuwarden::differential {

inline constexpr size_t kThreadCount = 3;

// Stream 0 is the legacy stream. Blocking ones follow, starting with the per-thread streams, then non-blocking ones.
inline constexpr size_t kBlockingStreamEnd = 1 + kThreadCount + 2;
inline constexpr size_t kStreamCount = kBlockingStreamEnd + 3;

// For each stream, a count of operations.
using Clock = std::array<uint32_t, kStreamCount>;

inline void merge_clock(Clock& clock, const Clock& other) {
  std::ranges::transform(clock, other, clock.begin(), std::ranges::max);
}

inline bool covers_clock(const Clock& clock, const Clock& other) {
  return std::ranges::equal(clock, other, std::greater_equal());
}

inline bool has_implicit_ordering(size_t first, size_t second) {
  return (first == 0 || second == 0) && std::max(first, second) < kBlockingStreamEnd;
}

class Model {
 public:
  // Appends an operation that also waits for `dependency`, and returns its position, from 1.
  uint32_t add_operation(size_t stream, const Clock& dependency = {}) {
    Clock clock = get_end_with_implicit(stream);
    merge_clock(clock, dependency);
    ++clock[stream];
    operations_[stream].push_back(clock);
    return clock[stream];
  }

  // The operation at `position` and its dependencies.
  Clock get_clock(size_t stream, uint32_t position) const {
    return position != 0 ? operations_[stream][position - 1] : Clock{};
  }
  uint32_t get_operation_count(size_t stream) const { return operations_[stream].size(); }
  Clock get_end(size_t stream) const { return get_clock(stream, get_operation_count(stream)); }

  // All operations that a query of `stream` may depend on.
  Clock get_end_with_implicit(size_t stream) const {
    Clock clock = get_end(stream);
    for (size_t other = 0; other < kStreamCount; ++other) {
      if (has_implicit_ordering(stream, other)) merge_clock(clock, get_end(other));
    }
    return clock;
  }

  Clock get_end_of_all() const {
    Clock clock{};
    for (size_t stream = 0; stream < kStreamCount; ++stream) merge_clock(clock, get_end(stream));
    return clock;
  }

 private:
  std::array<std::vector<Clock>, kStreamCount> operations_;
};

}  // namespace cuwarden::differential
