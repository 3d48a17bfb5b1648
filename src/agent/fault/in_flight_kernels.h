// The kernels that a dump may find running, according to the trace.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_set>

namespace cuwarden::agent {

// The trace is read at the first call of may_contain(), which a small dump never needs.
class InFlightKernels {
 public:
  bool may_contain(std::string_view kernel);

 private:
  bool has_read_trace_ = false;
  std::optional<std::unordered_set<size_t>> hashes_;  // of their names; nullopt if the trace is incomplete
};

}  // namespace cuwarden::agent
