// The result of a self-test. A pass states its coverage; it does not prove that the GPU is healthy.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/enum_names.h"
#include "gpu/health/history.h"

namespace cuwarden::selftest {

using gpu::Verdict;

enum class Level { quick, memory, burn };

inline constexpr auto kLevelNames = std::to_array<EnumName<Level>>({
    {Level::quick, "quick"},
    {Level::memory, "memory"},
    {Level::burn, "burn"},
});
inline std::string_view to_string(Level level) { return get_enum_name(kLevelNames, level); }

struct Failure {
  std::string unit;     // "fp32", "tensor-bf16", "memory", "ecc", ...
  std::string summary;  // one line with all the other fields: "SM 17 gave wrong fp32 results, ..."
  std::optional<uint32_t> sm;
  std::optional<uint64_t> address;
  std::optional<uint64_t> aliased_address;  // the address whose data was found at `address`
  std::optional<uint64_t> expected;
  std::optional<uint64_t> found;
  uint64_t count = 1;  // the number of wrong values that this failure represents
};

struct Coverage {
  uint32_t sm_count = 0;
  uint32_t tested_sm_count = 0;    // those that ran every one of `units`
  std::vector<std::string> units;  // in the order tested
  uint64_t memory_bytes = 0;
  uint32_t memory_patterns = 0;
  uint32_t peer_count = 0;
};

struct Measurements {
  std::optional<double> memory_seconds;
  std::optional<double> memory_bytes_per_second;  // read plus written
  std::optional<double> burn_seconds;
  std::optional<double> tensor_flops;
  std::optional<uint32_t> peak_celsius;
  std::optional<double> peak_watts;
  std::optional<uint64_t> corrected_ecc_errors;  // during the test
  std::vector<std::string> throttling;
};

struct Result {
  std::string uuid;
  Level level = Level::quick;
  Verdict verdict = Verdict::untested;
  std::string reason;  // why it is untested
  Coverage coverage;
  Measurements measured;
  std::vector<Failure> failures;
  std::vector<std::string> notes;  // skipped tests and warnings
  double seconds = 0;
};

// Returns one line, with no GPU name and no period: "no GPU fault found (132 of 132 SMs)", the first failure's summary,
// or "could not test: ...".
std::string summarize_result(const Result& result);

// Returns the history entry for `result`, with the current time.
gpu::TestRecord make_test_record(const Result& result);

// Returns the remaining lines: further failures, coverage, measurements and notes.
std::vector<std::string> format_result_details(const Result& result);

}  // namespace cuwarden::selftest
