// The state of one GPU's test, in the worker process.
#pragma once

#include <random>

#include "selftest/device.h"
#include "selftest/runner.h"

namespace cuwarden::selftest {

// Shared by the test stages.
class TestContext {
 public:
  TestContext(Result& result, const Options& options) : result(result), options(options) {}

  Result& result;
  const Options& options;
  Device device;

  uint64_t generate_seed() { return uint64_t{entropy_()} << 32 | entropy_(); }

  // Also serves as the heartbeat to the parent.
  void report_progress(std::string_view step, double fraction = 0) const {
    options.on_progress({result.uuid, std::string(step), fraction});
  }

  void add_failures(const std::vector<Failure>& failures) {
    for (const Failure& failure : failures) {
      if (result.failures.size() < kMaxFailures) result.failures.push_back(failure);
    }
  }

 private:
  static constexpr size_t kMaxFailures = 32;
  std::random_device entropy_;
};

}  // namespace cuwarden::selftest
