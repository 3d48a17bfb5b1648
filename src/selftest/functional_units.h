// The functional units of an SM that have a known-answer test, and the CPU's reference implementations.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "selftest/kernels/test_parameters.h"

namespace cuwarden::selftest {

using ThreadDigests = std::array<uint64_t, kThreads>;
using Input = std::vector<std::byte>;

inline constexpr size_t kMaxInputBytes = sizeof(Sample) * kSpecialSteps * kSpecialFunctions * kThreads;

struct Unit {
  std::string_view name;
  ThreadDigests (*compute_expected)(const TestParameters& parameters);  // one repeat; `input` is in host memory
  Input (*generate_input)(uint64_t seed, uint32_t passes) = nullptr;
  uint32_t repeats = 16;        // enough for about a millisecond
  uint64_t consensus_mask = 0;  // digest bits without a CPU reference, on which all SMs must agree
  uint64_t flops = 0;           // of one tensor pass
  int first_capability = 75;
  int last_capability = 9999;
};

std::span<const Unit> list_units();

std::string get_kernel_name(std::string_view unit);

}  // namespace cuwarden::selftest
