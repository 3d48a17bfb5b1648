// Tests in which C++ or IEEE 754 defines every result exactly, so that the GPU and the CPU run the same source. Neither
// compiler may fuse a product and a sum.
#pragma once

#include "selftest/kernels/test_parameters.h"

#ifndef __CUDACC__
#include <bit>
#include <cmath>
#include <initializer_list>
#endif

namespace cuwarden::selftest {

inline constexpr uint32_t kArithmeticSteps = 256;

#ifdef __CUDACC__
CUWARDEN_HOST_OR_DEVICE int count_ones(uint32_t x) { return __popc(x); }
CUWARDEN_HOST_OR_DEVICE int count_leading_zeros(uint32_t x) { return __clz(x); }

CUWARDEN_HOST_OR_DEVICE uint32_t compute_half2_fma(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
#else
using std::fma;
using std::sqrt;

#ifdef __aarch64__
using Half = __fp16;  // g++ 12 has no _Float16 there
#else
using Half = _Float16;
#endif

inline int count_ones(uint32_t x) { return std::popcount(x); }
inline int count_leading_zeros(uint32_t x) { return std::countl_zero(x); }

// A double holds the exact sum for the operands of compute_fp16_digest(), so there is one rounding.
inline uint32_t compute_half2_fma(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair = 0;
  for (const int shift : {0, 16}) {
    const auto extract_half = [&](uint32_t x) -> double { return cast_bits<Half>(static_cast<uint16_t>(x >> shift)); };
    pair |= uint32_t{cast_bits<uint16_t>(static_cast<Half>(extract_half(a) * extract_half(b) + extract_half(c)))}
            << shift;
  }
  return pair;
}
#endif

CUWARDEN_HOST_OR_DEVICE uint64_t compute_integer_digest(Random random) {
  Digest digest;
#pragma unroll 1
  for (uint32_t step = 0; step < kArithmeticSteps; ++step) {
    const uint64_t wide = random();
    const auto a = static_cast<uint32_t>(wide);
    const auto b = static_cast<uint32_t>(wide >> 32);
    const auto signed_a = static_cast<int32_t>(a);
    const auto signed_b = static_cast<int32_t>(b);
    digest.add_value(int64_t{signed_a} * signed_b);
    digest.add_value(a / (b >> 16 | 1));
    digest.add_value(a << (b & 31) | b >> (a & 31));
    digest.add_value((signed_a < signed_b ? signed_a : signed_b) >> (a & 31));
    digest.add_value((a & b) - (a | ~b));
    digest.add_value(count_ones(a) << 8 | count_leading_zeros(b >> (a & 31)));
  }
  return digest.value;
}

// Any sign and significand, between 2^-7 and 2^9: no result is a NaN, whose bits would vary.
template <class Real>
CUWARDEN_HOST_OR_DEVICE Real make_random_real(uint64_t bits) {
  if constexpr (sizeof(Real) == 4) {
    return cast_bits<Real>((static_cast<uint32_t>(bits) & 0x87ffffff) + (120U << 23));
  } else {
    return cast_bits<Real>((bits & 0x80ffffffffffffff) + (uint64_t{1016} << 52));
  }
}

template <class Real>
CUWARDEN_HOST_OR_DEVICE uint64_t compute_real_digest(Random random) {
  Digest digest;
#pragma unroll 1
  for (uint32_t step = 0; step < kArithmeticSteps; ++step) {
    const Real a = make_random_real<Real>(random());
    const Real b = make_random_real<Real>(random());
    const Real c = make_random_real<Real>(random());
    digest.add_value(fma(a, b, c));
    digest.add_value(a * c);
    digest.add_value(b + c);
    digest.add_value(a / b);
    digest.add_value(sqrt(c * c + b * b));
    digest.add_value(static_cast<int32_t>(a * b * 4096));
    digest.add_value(static_cast<Real>(static_cast<int64_t>(digest.value)));
  }
  return digest.value;
}

CUWARDEN_HOST_OR_DEVICE uint64_t compute_fp16_digest(Random random) {
  const auto generate_halves = [&] {
    return (static_cast<uint32_t>(random()) & 0x9fff9fff) + 0x2c002c00;
  };  // 2^-4 to 2^4
  Digest digest;
#pragma unroll 1
  for (uint32_t step = 0; step < kArithmeticSteps / 4; ++step) {
    const uint32_t a = generate_halves();
    const uint32_t b = generate_halves();
    digest.add_value(compute_half2_fma(a, b, generate_halves()));
  }
  return digest.value;
}

// Keeps seven eighths of the register file full of changing values.
CUWARDEN_HOST_OR_DEVICE uint64_t compute_registers_digest(Random random, uint32_t zero) {
  constexpr int kLiveValueCount = 224;
  uint32_t live_values[kLiveValueCount];
  auto next = static_cast<uint32_t>(random());
#pragma unroll
  for (uint32_t& value : live_values) value = next = next * 0x2c9277b5 + 1;
  Digest digest;
#pragma unroll 1
  for (uint32_t round = 0; round < 16 + zero; ++round) {
#pragma unroll
    for (uint32_t& value : live_values) value = next = value * 0xac564b05 + (next ^ next >> 15);
    digest.add_value(next);
  }
  return digest.value;
}

// Returns the value of shared memory word `index`: random in round 0, and its complement in round 1.
CUWARDEN_HOST_OR_DEVICE uint64_t get_shared_word(uint64_t seed, uint32_t index, uint32_t round) {
  return get_random_value(seed, index) ^ (0 - uint64_t{round});
}

}  // namespace cuwarden::selftest
