#include "selftest/validation.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace cuwarden::selftest {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Unit kExact{"fp32"};
const Unit kApproximate{.name = "special-functions", .consensus_mask = ~uint64_t{0} << 32};

ThreadDigests make_uniform_digests(uint64_t digest) {
  ThreadDigests digests;
  digests.fill(digest);
  return digests;
}

std::vector<BlockReport> make_block_reports(uint64_t digest) {
  std::vector<BlockReport> reports;
  for (const uint32_t sm : {10U, 11U, 12U, 13U, 14U})
    std::ranges::copy(make_uniform_digests(digest), reports.emplace_back(sm, sm).digests);
  return reports;
}

RC_GTEST_PROP(ValidateUnit, ReportsSmOfAnyWrongBit, (uint64_t digest, bool approximate)) {
  if (approximate) digest &= kApproximate.consensus_mask;
  auto reports = make_block_reports(digest);
  const auto block = *rc::gen::inRange(0U, 5U);
  reports[block].digests[*rc::gen::inRange(0U, kThreads)] ^= uint64_t{1}
                                                             << *rc::gen::resize(100, rc::gen::inRange(0, 64));
  const UnitValidation validation = approximate ? validate_unit(kApproximate, {}, reports)
                                                : validate_unit(kExact, make_uniform_digests(digest), reports);
  RC_ASSERT(validation.failures.size() == 1U);
  RC_ASSERT(validation.failures[0].sm == 10 + block);
}

TEST(ValidateUnit, RejectsIdenticalWrongResults) {
  EXPECT_EQ(validate_unit(kExact, make_uniform_digests(1), make_block_reports(2)).failures.at(0).summary,
            "every SM failed the fp32 test");
  // All SMs agree, but on results that are out of bounds.
  EXPECT_EQ(validate_unit(kApproximate, {}, make_block_reports(1)).failures.size(), 1U);
}

TEST(ValidateUnit, AttributesMigratedBlockToNoSm) {
  auto reports = make_block_reports(1);
  reports[0].last_sm = 11;
  EXPECT_THAT(validate_unit(kExact, make_uniform_digests(1), reports).sms, ElementsAre(11, 12, 13, 14));
  reports[0].digests[0] = 2;
  EXPECT_EQ(validate_unit(kExact, make_uniform_digests(1), reports).failures.at(0).sm, std::nullopt);
}

TEST(ValidateUnit, RejectsBlockThatNeverRan) {
  auto reports = make_block_reports(0);
  reports[3] = {kNoSm, kNoSm};
  EXPECT_THAT(validate_unit(kApproximate, {}, reports).failures.at(0).summary, HasSubstr("returned no result"));
}

constexpr AddressRange kMemory[] = {{0x7f0000000000, 1 << 30}};
constexpr uint64_t kTestedAddress = kMemory[0].address + 4096;
constexpr Pattern kRandom{0x9e3779b97f4a7c15, 0x1234};

Failure validate_word(Pattern checked, Pattern written, uint64_t found) {
  SweepLog log{};
  log.add_mismatch({kTestedAddress, checked.get_word(kTestedAddress), found});
  return validate_sweep("memory", {.checked_pattern = checked, .written_pattern = written, .writes = true}, log,
                        kMemory)
      .at(0);
}

TEST(ValidateSweep, DistinguishesBitFlipFromAlias) {
  for (const Pattern pattern : {kRandom, Pattern{1, 0}, Pattern{0, 0}}) {
    for (int bit = 0; bit < 64; ++bit) {
      EXPECT_EQ(validate_word(pattern, {pattern.multiplier, ~pattern.mask},
                              pattern.get_word(kTestedAddress) ^ uint64_t{1} << bit)
                    .summary,
                "memory at 0x7f0000001000: bit " + std::to_string(bit) + " is wrong");
    }
  }
}

TEST(ValidateSweep, FindsAnAliasUnderTheOldPatternOrTheNew) {
  const uint64_t aliased_address = kTestedAddress + (1 << 28);
  EXPECT_EQ(validate_word(kRandom, {}, kRandom.get_word(aliased_address)).aliased_address, aliased_address);
  EXPECT_EQ(validate_word({}, kRandom, kRandom.get_word(aliased_address)).aliased_address, aliased_address);
}

TEST(ValidateSweep, SummarizesManyMismatches) {
  SweepLog log{};
  for (uint64_t i = 0; i < 5000; ++i) log.add_mismatch({kTestedAddress + 8 * i, 0, 3});
  const auto failures = validate_sweep("memory", {}, log, kMemory);
  ASSERT_EQ(failures.size(), 1U);
  EXPECT_THAT(failures[0].summary, HasSubstr("2 bits are wrong (mask 0x0000000000000003), the first of 5,000"));
}

}  // namespace
}  // namespace cuwarden::selftest
