#include "selftest/tensor_reference.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cuwarden::selftest {
namespace {

struct ElementLayout {
  int bytes;
  int exponent_bits;  // 0 for an integer
  int precision;      // significant bits of an element, including the implicit one
  int sum_precision;

  int get_fraction_bits() const { return 8 * bytes - 1 - exponent_bits; }
  int get_exponent_bias() const { return (1 << (exponent_bits - 1)) - 1; }
};

ElementLayout get_element_layout(Format format) {
  switch (format) {
    case Format::fp16: return {2, 5, 11, 24};
    case Format::bf16: return {2, 8, 8, 24};
    case Format::tf32: return {4, 8, 11, 24};
    case Format::fp64: return {8, 11, 40, 53};
    case Format::int8: return {1, 0, 7, 31};
    // Ada and Hopper keep only about 14 bits of an FP8 sum.
    case Format::e4m3: return {1, 4, 4, 13};
    case Format::e5m2: break;
  }
  return {1, 5, 3, 13};
}

// `value` is zero or normal in the format.
uint64_t encode_element(const ElementLayout& layout, double value) {
  if (layout.exponent_bits == 0 || value == 0) return static_cast<int64_t>(value);
  const auto bits = cast_bits<uint64_t>(value);
  const uint64_t exponent = (bits >> 52 & 0x7ff) - 1023 + layout.get_exponent_bias();
  return ((bits >> 63) << layout.exponent_bits | exponent) << layout.get_fraction_bits() |
         (bits << 12) >> (64 - layout.get_fraction_bits());
}

double decode_element(const ElementLayout& layout, uint64_t bits) {
  if (layout.exponent_bits == 0 || bits == 0) return static_cast<int8_t>(bits);
  const uint64_t exponent =
      (bits >> layout.get_fraction_bits() & (2 * layout.get_exponent_bias() + 1)) - layout.get_exponent_bias() + 1023;
  return cast_bits<double>((bits >> (8 * layout.bytes - 1)) << 63 | exponent << 52 |
                           (bits << (64 - layout.get_fraction_bits())) >> 12);
}

}  // namespace

uint32_t get_line_length(Format format) { return kLineBytes / get_element_layout(format).bytes; }

Input generate_tiles(Format format, uint64_t seed, uint32_t passes) {
  const ElementLayout layout = get_element_layout(format);
  const uint32_t length = get_line_length(format);
  const int spare_bits =
      layout.sum_precision - static_cast<int>(std::bit_width(length * passes - 1)) - layout.precision;
  Input input(2 * kTile * kLineBytes);
  for (uint32_t k = 0; k < length; ++k) {
    Random random(seed, k);
    // A's exponent increases as B's decreases, and the two alternate in using the format's full precision.
    const int shift = layout.exponent_bits == 0 ? 0 : static_cast<int>(random() % 9) - 4;
    for (uint32_t line = 0; line < 2 * kTile; ++line) {
      const bool in_a = line < kTile;
      const int width = in_a == (k % 2 == 0) ? layout.precision : std::min(spare_bits, layout.precision);
      const uint64_t bits = random();
      const double magnitude = std::ldexp(bits >> (64 - width), in_a ? shift : -shift);
      const uint64_t element = encode_element(layout, bits % 2 == 0 ? magnitude : -magnitude);
      std::memcpy(&input[line * kLineBytes + k * layout.bytes], &element, layout.bytes);
    }
  }
  return input;
}

double get_tile_element(Format format, const void* tiles, uint32_t line, uint32_t k) {
  const ElementLayout layout = get_element_layout(format);
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tiles) + line * kLineBytes + k * layout.bytes, layout.bytes);
  return decode_element(layout, bits);
}

ThreadDigests multiply_tiles(Format format, const void* tiles, uint32_t passes) {
  using Row = std::array<double, kTile>;
  std::vector<Row> sums(kTile);
  for (uint32_t k = 0; k < get_line_length(format); ++k) {
    Row b;
    for (uint32_t column = 0; column < kTile; ++column) b[column] = get_tile_element(format, tiles, kTile + column, k);
    for (uint32_t row = 0; row < kTile; ++row) {
      const double a = get_tile_element(format, tiles, row, k) * passes;
      for (uint32_t column = 0; column < kTile; ++column) sums[row][column] += a * b[column];
    }
  }
  ThreadDigests digests;
  for (uint32_t thread = 0; thread < kThreads; ++thread) {
    Digest digest;
    for (uint32_t i = 0; i < kTile / 2; ++i) {  // in the layout of kernels/tensor.cuh
      const double sum = sums[thread / 32 * 16 + thread % 32 / 4 + i % 4 / 2 * 8][i / 4 * 8 + thread % 4 * 2 + i % 2];
      if (format == Format::fp64) {
        digest.add_value(sum);
      } else if (format == Format::int8) {
        digest.add_value(static_cast<int32_t>(sum));
      } else {
        digest.add_value(static_cast<float>(sum));
      }
    }
    digests[thread] = digest.value;
  }
  return digests;
}

}  // namespace cuwarden::selftest
