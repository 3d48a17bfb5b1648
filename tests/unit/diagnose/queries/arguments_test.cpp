#include "diagnose/queries/arguments.h"

#include <gmock/gmock.h>
#include <bit>

namespace cuwarden::diagnose {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(FormatScalarArgument, UsesAnExponentOnlyForExtremeValues) {
  EXPECT_EQ(format_scalar_argument(std::bit_cast<uint32_t>(1e-4F), 4, "float"), "0.0001");
  EXPECT_EQ(format_scalar_argument(std::bit_cast<uint32_t>(1e-5F), 4, "float"), "1e-05");
  EXPECT_EQ(format_scalar_argument(std::bit_cast<uint64_t>(1e5), 8, "double"), "100000");
  EXPECT_EQ(format_scalar_argument(std::bit_cast<uint64_t>(1e16), 8, "double"), "1e+16");
}

TEST(ParseParameterTypes, SplitsOnlyAtTopLevelCommas) {
  EXPECT_THAT(
      parse_parameter_types("void (anonymous namespace)::k<a, b>(std::array<char*, 2>, void (*)(int, int), float)"),
      ElementsAre("std::array<char*, 2>", "void (*)(int, int)", "float"));
  EXPECT_THAT(parse_parameter_types("k()"), IsEmpty());
  EXPECT_THAT(parse_parameter_types("triton_add"), IsEmpty());
}

}  // namespace
}  // namespace cuwarden::diagnose
