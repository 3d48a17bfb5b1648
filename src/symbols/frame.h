#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace cuwarden::symbols {

// Lists of frames are innermost first, and include inlined calls. An unknown member is empty or 0.
struct Frame {
  std::string function;  // demangled, without its parameters
  std::string file;
  uint32_t line = 0;

  bool operator==(const Frame&) const = default;
};

// Returns the innermost frame with a line outside the CUDA and C++ library headers; else the outermost frame with a
// line; else null.
const Frame* find_user_frame(std::span<const Frame> frames);

}  // namespace cuwarden::symbols
