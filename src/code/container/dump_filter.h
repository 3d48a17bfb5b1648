// Streaming filter that shrinks a core dump; its output is a valid dump. Most of a large dump is cubins, and they
// precede the tables that show which of them were running.
#pragma once

#include <functional>

#include "code/container/elf.h"

namespace cuwarden::code {

// Limits on the bytes of code in the output. Code that the driver never loaded is always dropped.
struct CodeBudget {
  uint64_t unfiltered_bytes = 0;  // beyond it, only kernels that may be running and their module's functions are kept
  uint64_t max_bytes = 0;
  std::function<bool(std::string_view kernel)> may_be_running;
};

using ReadFunction = std::function<size_t(std::span<std::byte> destination)>;  // returns 0 at EOF
using WriteFunction = std::function<bool(uint64_t offset, Bytes bytes)>;

// Reads to EOF, buffering one cubin at a time. Unrecognized data is copied unchanged. Returns false as soon as a write
// fails.
bool filter_dump(const ReadFunction& read, const WriteFunction& write, const CodeBudget& budget);

bool has_assertion_exception(Bytes dump);

}  // namespace cuwarden::code
