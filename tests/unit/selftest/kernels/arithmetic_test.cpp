#include "selftest/kernels/arithmetic.h"

#include <gtest/gtest.h>

namespace cuwarden::selftest {
namespace {

TEST(Arithmetic, RoundsHalfFmaOnceToEven) {
  // (1 + 2^-10)^2 - (1 + 2^-9) is 2^-20, a subnormal that a rounded product would lose; 1 + 2^-11 is a tie.
  EXPECT_EQ(compute_half2_fma(0x3c013c00, 0x3c013c00, 0xbc021000), 0x00103c00U);
}

}  // namespace
}  // namespace cuwarden::selftest
