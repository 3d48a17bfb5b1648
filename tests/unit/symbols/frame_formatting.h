#pragma once

#include <format>
#include <string>
#include <vector>

#include "base/files.h"
#include "symbols/frame.h"

namespace cuwarden::symbols {

// Formats each frame as "FUNCTION FILE:LINE".
inline std::vector<std::string> format_frames(const std::vector<Frame>& frames) {
  std::vector<std::string> lines;
  lines.reserve(frames.size());
  for (const Frame& frame : frames) {
    lines.push_back(std::format("{} {}:{}", frame.function, fs::path(frame.file).filename().string(), frame.line));
  }
  return lines;
}

}  // namespace cuwarden::symbols
