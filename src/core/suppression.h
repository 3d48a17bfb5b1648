#pragma once

#include <string>

namespace cuwarden {

// One rule of a suppression file. It has either a fingerprint, or a kind and a pattern.
struct Suppression {
  std::string fingerprint;
  std::string kind;            // as in a report: "out-of-bounds"
  std::string kernel_pattern;  // for fnmatch(), of the kernel's bare name or its signature

  bool operator==(const Suppression&) const = default;
};

}  // namespace cuwarden
