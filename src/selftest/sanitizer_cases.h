// The built-in kernels that validate --sanitize on a GPU, and their expected results.
//
// Each runs twice. In the first launch one thread accesses the last word of an array, and in the second the word after
// it. That word is in mapped memory, or for `uninit` is a part of the array that nothing wrote, and only that access
// may be recorded.
#pragma once

#include <array>
#include <expected>
#include <span>

#include "trace/snapshot.h"

namespace cuwarden::selftest {

struct SanitizerCase {
  static constexpr uint32_t kBlockCount = 2, kBlockSize = 64, kThreadCount = kBlockCount * kBlockSize;
  static constexpr uint32_t kOverrunningThread = 101;  // in the grid

  // The kernel's parameters are `input`, `output`, `table`, which holds the address of `input`, and `overrun`: 0 or 1.
  const char* kernel_name;
  const char* ptx_body;
  trace::CheckedSpace space = trace::CheckedSpace::global;
  trace::AccessKind access = trace::AccessKind::read;
  uint32_t array_size = kThreadCount * sizeof(uint32_t);
  uint32_t argument = 1;          // see trace::InvalidAccess
  uint32_t live_value_count = 0;  // of the words that it keeps in registers during the access
  trace::AccessError error = trace::AccessError::bounds;

  uint32_t get_invalid_offset() const {
    return error == trace::AccessError::bounds ? array_size : array_size - sizeof(uint32_t);
  }
};

using SanitizerWords = std::array<uint32_t, SanitizerCase::kThreadCount>;

std::span<const SanitizerCase> list_sanitizer_cases();
std::string build_sanitizer_ptx();  // one module with all the kernels
SanitizerWords make_sanitizer_input();

// Both return the first difference, as a phrase.
std::expected<void, std::string> check_sanitizer_output(const SanitizerCase& test_case, uint32_t overrun,
                                                        const SanitizerWords& output);
std::expected<void, std::string> check_sanitizer_trace(const trace::Snapshot& snapshot);

}  // namespace cuwarden::selftest
