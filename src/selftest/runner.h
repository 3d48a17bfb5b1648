// Tests GPUs in parallel. A CUDA call can block indefinitely on a faulty GPU, so each is tested by a worker process
// with a timeout, and the caller never loads the driver. The worker is this executable, which must be cuwarden. Every
// verdict is stored in the GPU's history: a failure quarantines the GPU, and a pass clears that.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "selftest/result.h"

namespace cuwarden::selftest {

struct Progress {
  std::string uuid;
  std::string step;     // "fp64", "memory", "burn"
  double fraction = 0;  // of that step
};

struct Options {
  Level level = Level::quick;
  std::chrono::nanoseconds burn_duration = std::chrono::seconds(60);
  bool test_peers = false;  // then copy from each GPU that passed to the next; initializes CUDA again
  std::function<void(const Progress&)> on_progress;
};

// A running test, for callers with an event loop. It uses no thread or signal, and tolerates a caller that reaps its
// workers. Destruction terminates them, and records nothing for an unfinished GPU.
class TestRunner {
 public:
  explicit TestRunner(const std::vector<std::string>& uuids, Options options = {});
  ~TestRunner();

  // Readable whenever poll_status() has work, including timeouts.
  int get_fd() const;

  // Returns true once every GPU has a verdict. Blocks only after a hang, for a few seconds at most.
  bool poll_status();

  // In the order of `uuids`. An error that prevents a test gives Verdict::untested, not an exception.
  std::vector<Result> get_results() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Blocking version of TestRunner.
std::vector<Result> run_tests(const std::vector<std::string>& uuids, Options options = {});

}  // namespace cuwarden::selftest
