// Compares the driver's results and the values in host memory with the model. Not thread-safe.
#pragma once

#include <cuda.h>

#include <cstdio>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "model.h"

namespace cuwarden::differential {

// The mechanisms by which an operation publishes its position to the host. Each has one word per stream.
enum Channel { kCopy, kStreamWrite, kHostFunction, kKernelWrite, kChannelCount };
inline constexpr std::array kChannelNames = {"copy", "stream-write", "host-function", "kernel-write"};

using Words = std::array<std::array<volatile uint32_t, kChannelCount>, kStreamCount>;

class Checker {
 public:
  explicit Checker(const Words& words) : words_(words) {}

  Model model;

  // Returns the position, which the operation is to write.
  uint32_t add_write(size_t stream, Channel channel) {
    return pending_writes_[stream][channel].emplace_back(model.add_operation(stream));
  }
  void add_fault(size_t stream) { fault_ = {stream, model.add_operation(stream)}; }
  bool has_fault() const { return fault_.has_value(); }

  // Returns the kind of evidence that `clock` is complete, or null if there is none.
  const char* get_evidence(const Clock& clock) const {
    if (covers_clock(waited_, clock)) return "wait";
    return covers_clock(observed_, clock) ? "value" : nullptr;
  }

  void check_status(const std::string& call, CUresult result) {
    if (result != CUDA_SUCCESS && !has_fault()) report_violation(call + " returned " + std::to_string(result));
  }

  // For a wait or query that succeeded.
  void check_completion(const std::string& call, const Clock& clock) {
    if (is_behind_fault(clock)) return report_violation(call + " succeeded behind the fault");
    merge_clock(waited_, clock);
    merge_clock(observed_, clock);
    check_words();
  }

  void check_words() {
    for (size_t stream = 0; stream < kStreamCount; ++stream) {
      for (size_t channel = 0; channel < kChannelCount; ++channel) check_word(stream, channel);
    }
  }

  // The first of each kind is printed immediately, because cuwarden may kill a process that has faulted.
  void report_violation(const std::string& violation) {
    if (++violation_counts[violation] == 1) std::printf("violation: %s\n", violation.c_str());
  }

  std::map<std::string, int> violation_counts;

 private:
  bool is_behind_fault(const Clock& clock) const { return fault_ && clock[fault_->first] >= fault_->second; }

  void check_word(size_t stream, size_t channel) {
    const uint32_t value = words_[stream][channel];
    const auto report_value = [&](const char* problem) {
      report_violation(std::string(kChannelNames[channel]) + problem);
    };
    if (value > model.get_operation_count(stream)) return report_value(" has a value that was never queued");
    Clock clock = model.get_clock(stream, value);
    if (is_behind_fault(clock)) return report_value(" is visible behind the fault");
    std::deque<uint32_t>& pending = pending_writes_[stream][channel];
    while (!pending.empty() && pending.front() <= value) pending.pop_front();
    if (!pending.empty() && pending.front() <= waited_[stream] && !has_fault())
      report_value(" is missing after a wait");
    // The operation itself may not have ended yet.
    if (value != 0) --clock[stream];
    merge_clock(observed_, clock);
  }

  const Words& words_;
  std::array<std::array<std::deque<uint32_t>, kChannelCount>, kStreamCount> pending_writes_;
  std::optional<std::pair<size_t, uint32_t>> fault_;  // its stream and position
  Clock waited_{};
  Clock observed_{};
};

}  // namespace cuwarden::differential
