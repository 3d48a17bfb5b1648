// One thread's seeded random sequence of driver calls.
#pragma once

#include <chrono>

#include "program.h"

namespace cuwarden::differential {

enum class Fault { none, store, load };

struct TestOptions {
  uint64_t seed = 0;
  uint64_t call_limit = 0;  // for all threads together
  std::chrono::steady_clock::time_point deadline;
  Fault fault = Fault::none;
};

// Makes calls until the call limit, the deadline or an error. If `options.fault` is set, thread 0 injects it at a
// random call below the limit, and all threads continue until they get the error.
void run_worker(Program& program, size_t thread_index, const TestOptions& options);

}  // namespace cuwarden::differential
