#include "selftest/sensors.h"

#include <gmock/gmock.h>

namespace cuwarden::selftest {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(EvaluateReadings, FailsOnlyOnNewUncorrectedErrors) {
  const gpu::Gpu before{.temperature = 40, .ecc_corrected = 5, .ecc_uncorrected = 1};
  gpu::Gpu after = before;
  after.throttling = {"power-cap"};
  Result result;
  evaluate_readings({before, after}, result);
  EXPECT_THAT(result.notes, IsEmpty());

  after.ecc_corrected = 7;
  after.throttling = {"thermal"};
  evaluate_readings({before, {.temperature = 91}, after}, result = {});
  EXPECT_EQ(result.measured.peak_celsius, 91U);
  EXPECT_THAT(result.notes, ElementsAre(HasSubstr("thermal"), HasSubstr("during the test (2)")));
  EXPECT_THAT(result.failures, IsEmpty());

  after.ecc_uncorrected = 2;
  evaluate_readings({before, after}, result = {});
  EXPECT_EQ(result.failures.at(0).unit, "ecc");
}

}  // namespace
}  // namespace cuwarden::selftest
