// NVIDIA's tools generate the tests' inputs and validate their outputs.
#pragma once

#include <gtest/gtest.h>

#include <format>

#include "base/files.h"
#include "code/container/fatbin.h"
#include "support/temporary_directory.h"

namespace cuwarden::code {

inline Bytes to_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

inline const std::string& get_kernels_ptx() {
  static const std::string text = read_file(BUILT "/kernels.ptx");
  return text;
}

// Runs a shell command that reads the file `in` and writes the file `out`.
inline std::string run_tool(const std::string& command, std::string_view input) {
  const testing::TemporaryDirectory directory;
  replace_file(directory / "in", input);
  const std::string line = std::format("cd '{}' && touch out && {} 2>log", directory.get_path().string(), command);
  EXPECT_EQ(std::system(line.c_str()), 0) << read_file(directory / "log");  // NOLINT(bugprone-command-processor)
  return read_file(directory / "out");
}

inline std::string assemble_ptx(std::string_view ptx, int sm) {
  return run_tool(std::format("'" CUDA_BIN "/ptxas' -arch=sm_{} in -o out", sm), ptx);
}

}  // namespace cuwarden::code
