// Runs the known-answer tests on every SM.
#pragma once

#include <map>
#include <set>

#include "selftest/functional_units.h"
#include "selftest/test_context.h"

namespace cuwarden::selftest {

class ComputeTests {
 public:
  explicit ComputeTests(TestContext& context);

  void test_each_unit();

  // Saturates the tensor cores, interleaved with the other units' tests. Stops at the first failure.
  void run_burn_in();

 private:
  struct TestCase {
    const Unit* unit;
    TestParameters parameters;
    Input input;
    ThreadDigests expected_digests;
  };

  TestCase generate_test_case(const Unit& unit, uint32_t passes = 1);
  void launch_test_case(const TestCase& test_case);
  std::set<uint32_t> validate_test_case(const TestCase& test_case);  // waits; returns the SMs that ran it
  const Unit& get_fastest_unit() const;

  TestContext& context_;
  std::map<const Unit*, CUfunction> kernels_;
  std::span<BlockReport> reports_;
  CUdeviceptr input_;
  CUdeviceptr scratch_;
};

}  // namespace cuwarden::selftest
