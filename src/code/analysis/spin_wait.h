// Detects spin waits in PTX. A block that waits for a block of a later slice would deadlock.
#pragma once

#include <span>

#include "code/ptx/parser.h"

namespace cuwarden::code::ptx {

// Returns true if the function may loop until another block or the host writes global memory. Conservative: may give
// false positives.
bool may_spin_wait(std::span<const Statement> code, bool is_called_in_loop);

}  // namespace cuwarden::code::ptx
