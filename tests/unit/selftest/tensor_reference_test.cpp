#include "selftest/tensor_reference.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace cuwarden::selftest {
namespace {

TEST(TensorReference, DecodesStandardEncodings) {
  const auto decode_bits = [](Format format, uint64_t bits) { return get_tile_element(format, &bits, 0, 0); };
  EXPECT_EQ(decode_bits(Format::fp16, 0xc248), -3.140625);
  EXPECT_EQ(decode_bits(Format::bf16, 0x4049), 3.140625);
  EXPECT_EQ(decode_bits(Format::tf32, cast_bits<uint32_t>(-1027.0F)), -1027);
  EXPECT_EQ(decode_bits(Format::fp64, cast_bits<uint64_t>(0.1)), 0.1);
  EXPECT_EQ(decode_bits(Format::int8, 0x81), -127);
  EXPECT_EQ(decode_bits(Format::e4m3, 0x7e), 448);
  EXPECT_EQ(decode_bits(Format::e5m2, 0xfb), -57344);
}

TEST(TensorReference, KeepsPartialSumsExactInAnyOrder) {
  const std::tuple<Format, uint32_t, double> cases[] = {
      {Format::fp16, 1, 0x1p24},  {Format::fp16, 32, 0x1p24}, {Format::bf16, 1, 0x1p24},
      {Format::bf16, 32, 0x1p24}, {Format::tf32, 1, 0x1p24},  {Format::fp64, 1, 0x1p53},
      {Format::int8, 1, 0x1p31},  {Format::e4m3, 1, 0x1p13},  {Format::e5m2, 1, 0x1p13}};
  for (const auto& [format, passes, limit] : cases) {
    const Input tiles = generate_tiles(format, 7, passes);
    double bound = 0;
    for (uint32_t k = 0; k < get_line_length(format); ++k) {
      double largest[2] = {};
      for (uint32_t line = 0; line < 2 * kTile; ++line) {
        const double element = get_tile_element(format, tiles.data(), line, k);
        const double term = element * get_tile_element(format, tiles.data(), (line + kTile) % (2 * kTile), k);
        ASSERT_EQ(term, std::round(term));
        largest[line / kTile] = std::max(largest[line / kTile], std::abs(element));
      }
      bound += largest[0] * largest[1] * passes;
    }
    EXPECT_LT(bound, limit);
    EXPECT_GT(bound, 1000);
  }
}

}  // namespace
}  // namespace cuwarden::selftest
