#include "selftest/functional_units.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "selftest/kernels/arithmetic.h"
#include "selftest/tensor_reference.h"

namespace cuwarden::selftest {
namespace {

template <class Function>
ThreadDigests compute_thread_digests(Function compute_digest) {
  ThreadDigests digests;
  for (uint32_t thread = 0; thread < kThreads; ++thread) digests[thread] = compute_digest(thread);
  return digests;
}

template <uint64_t (*digest)(Random)>
ThreadDigests compute_expected_arithmetic(const TestParameters& parameters) {
  return compute_thread_digests([&](uint32_t thread) { return digest({parameters.seed, thread}); });
}

ThreadDigests compute_expected_registers(const TestParameters& parameters) {
  return compute_thread_digests(
      [&](uint32_t thread) { return compute_registers_digest({parameters.seed, thread}, 0); });
}

ThreadDigests compute_expected_shared_memory(const TestParameters& parameters) {
  return compute_thread_digests([&](uint32_t thread) {
    Digest digest;
    for (uint32_t round = 0; round < 2; ++round) {
      for (uint32_t row = 0; row < parameters.shared_bytes / 8 / kThreads; ++row) {
        digest.add_value(
            get_shared_word(parameters.seed, row * kThreads + kThreads - 1 - (thread ^ (row % 32)), round));
      }
    }
    return digest.value;
  });
}

ThreadDigests compute_expected_atomics(const TestParameters& parameters) {
  std::vector<AtomicCell> cells(kThreads, {.product = 1});
  for (uint32_t thread = 0; thread < kThreads; ++thread) {
    Random random(parameters.seed, thread);
    for (uint32_t step = 0; step < kAtomicSteps; ++step) {
      const uint64_t value = random();
      const auto low = static_cast<uint32_t>(value);
      AtomicCell& cell = cells[(value >> 32) % kThreads];
      cell = {cell.sum + value, cell.parity ^ low, std::max(cell.maximum, low), cell.product * (low | 1),
              cell.real + static_cast<float>(low % 4096)};
    }
  }
  return compute_thread_digests([&](uint32_t thread) {
    Digest digest;
    add_cell(digest, cells[thread]);  // in shared memory
    add_cell(digest, cells[thread]);  // and in global memory
    return digest.value;
  });
}

struct SpecialFunction {
  double (*exact)(double);
  double min_input, max_input;
  double relative_error, absolute_error;  // the error that the PTX manual allows
};

// In the kernel's order. An ulp is at most 2^-23 of a value, and rounding the exact result adds half of one.
const std::array<SpecialFunction, kSpecialFunctions> kSpecialFunctionTable = {{
    {[](double x) { return 1 / x; }, 0x1p-6, 64, 0x1.8p-23, 0},
    {[](double x) { return std::sqrt(x); }, 0x1p-6, 64, 0x1p-23, 0},
    {[](double x) { return 1 / std::sqrt(x); }, 0x1p-6, 64, std::exp2(-22.9), 0},
    {[](double x) { return std::sin(x); }, -std::numbers::pi, std::numbers::pi, 0, std::exp2(-20.5)},
    {[](double x) { return std::cos(x); }, -std::numbers::pi, std::numbers::pi, 0, std::exp2(-20.5)},
    {[](double x) { return std::log2(x); }, 0.501, 1.999, 0, 0x1p-22},
    {[](double x) { return std::exp2(x); }, -16, 16, 0x2.8p-23, 0},
    {[](double x) { return std::tanh(x); }, -4, 4, 0x1p-11, 0},
}};

Input generate_samples(uint64_t seed, uint32_t /*passes*/) {
  Input input(kMaxInputBytes);
  for (size_t i = 0; i < input.size() / sizeof(Sample); ++i) {
    const SpecialFunction& function = kSpecialFunctionTable[i / kThreads % kSpecialFunctions];
    const auto x = static_cast<float>(
        std::lerp(function.min_input, function.max_input, 0x1p-64 * static_cast<double>(get_random_value(seed, i))));
    const double exact = function.exact(x);
    const double tolerance = function.absolute_error + function.relative_error * std::abs(exact);
    const Sample sample{x, static_cast<float>(exact - tolerance), static_cast<float>(exact + tolerance)};
    std::memcpy(&input[i * sizeof sample], &sample, sizeof sample);
  }
  return input;
}

template <Format F>
Unit make_tensor_unit(std::string_view name, int first_capability, int last_capability = Unit{}.last_capability) {
  return {.name = name,
          .compute_expected =
              [](const TestParameters& parameters) { return multiply_tiles(F, parameters.input, parameters.passes); },
          .generate_input = [](uint64_t seed, uint32_t passes) { return generate_tiles(F, seed, passes); },
          .repeats = 128,
          .flops = uint64_t{2} * kTile * kTile * get_line_length(F),
          .first_capability = first_capability,
          .last_capability = last_capability};
}

}  // namespace

std::span<const Unit> list_units() {
  static const std::vector<Unit> units = {
      {"integer", compute_expected_arithmetic<compute_integer_digest>},
      {"fp16", compute_expected_arithmetic<compute_fp16_digest>},
      {"fp32", compute_expected_arithmetic<compute_real_digest<float>>},
      {"fp64", compute_expected_arithmetic<compute_real_digest<double>>},
      {.name = "special-functions",
       .compute_expected = [](const TestParameters&) { return ThreadDigests{}; },  // none out of bounds
       .generate_input = generate_samples,
       .consensus_mask = ~uint64_t{0} << 32},
      {"registers", compute_expected_registers},
      {"shared-memory", compute_expected_shared_memory},
      {"atomics", compute_expected_atomics},
      make_tensor_unit<Format::fp16>("tensor-fp16", 75),
      make_tensor_unit<Format::int8>("tensor-int8", 75),
      make_tensor_unit<Format::bf16>("tensor-bf16", 80),
      make_tensor_unit<Format::tf32>("tensor-tf32", 80),
      make_tensor_unit<Format::fp64>("tensor-fp64", 80),
      make_tensor_unit<Format::e4m3>("tensor-e4m3", 89),
      make_tensor_unit<Format::e5m2>("tensor-e5m2", 89),
      make_tensor_unit<Format::fp16>("warpgroup-fp16", 90, 90),
      make_tensor_unit<Format::int8>("warpgroup-int8", 90, 90),
      make_tensor_unit<Format::bf16>("warpgroup-bf16", 90, 90),
      make_tensor_unit<Format::tf32>("warpgroup-tf32", 90, 90),
  };
  return units;
}

std::string get_kernel_name(std::string_view unit) {
  std::string name = "selftest_" + std::string(unit);
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace cuwarden::selftest
