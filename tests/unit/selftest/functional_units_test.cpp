#include "selftest/functional_units.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace cuwarden::selftest {
namespace {

ThreadDigests compute_seeded_digests(const Unit& unit, uint64_t seed) {
  const Input input = unit.generate_input != nullptr ? unit.generate_input(seed, 1) : Input{};
  EXPECT_LE(input.size(), kMaxInputBytes);
  return unit.compute_expected({.seed = seed, .input = input.data(), .shared_bytes = 64 << 10, .passes = 1});
}

TEST(FunctionalUnits, DerivesEveryThreadDigestFromSeed) {
  for (const Unit& unit : list_units()) {
    if (unit.consensus_mask != 0) continue;
    const ThreadDigests first = compute_seeded_digests(unit, 1);
    const ThreadDigests second = compute_seeded_digests(unit, 2);
    EXPECT_EQ(first, compute_seeded_digests(unit, 1)) << unit.name;
    for (uint32_t thread = 0; thread < kThreads; ++thread) ASSERT_NE(first[thread], second[thread]) << unit.name;
  }
}

TEST(FunctionalUnits, GeneratesTightSpecialFunctionBounds) {
  const Input input = std::ranges::find(list_units(), "special-functions", &Unit::name)->generate_input(1, 1);
  const auto* samples = reinterpret_cast<const Sample*>(input.data());
  for (uint32_t i = 0; i < kThreads; ++i) {
    const Sample& reciprocal = samples[i];
    EXPECT_LT(reciprocal.lowest, 1 / reciprocal.x);
    EXPECT_GT(reciprocal.highest, 1 / reciprocal.x);
    EXPECT_LE(cast_bits<uint32_t>(reciprocal.highest) - cast_bits<uint32_t>(reciprocal.lowest), 7U);
  }
}

}  // namespace
}  // namespace cuwarden::selftest
