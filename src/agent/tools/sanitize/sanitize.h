// --sanitize: launches instrumented variants of the program's kernels, and records the invalid accesses that they find.
#pragma once

#include "agent/runtime/tool.h"

namespace cuwarden::agent::sanitize {

Tool& get_tool();

}  // namespace cuwarden::agent::sanitize
