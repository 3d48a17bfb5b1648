// A test result and a fault, as a GPU's history and an incident store them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/enum_names.h"

namespace cuwarden::gpu {

enum class Verdict { pass = 0, fail = 1, untested = 2 };  // incidents store the values

inline constexpr auto kVerdictNames = std::to_array<EnumName<Verdict>>({
    {Verdict::pass, "pass"},
    {Verdict::fail, "fail"},
    {Verdict::untested, "untested"},
});
inline std::string_view to_string(Verdict verdict) { return get_enum_name(kVerdictNames, verdict); }

// Times are Unix seconds. record_test() fills in `time`, `boot` and `uptime` if they are unset.
struct TestRecord {
  std::string level;  // "quick", "memory" or "burn"
  Verdict verdict = Verdict::untested;
  std::string detail;  // one line: what failed, or what was covered
  int64_t time = 0;
  std::string boot;
  double uptime = 0;
};

struct FaultRecord {
  std::string program;
  std::string fingerprint;
  std::string kind;  // of the finding
  int64_t time = 0;
};

}  // namespace cuwarden::gpu
