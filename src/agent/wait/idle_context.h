// Loading a module waits for the context's kernels, and one of those may be waiting for the thread that loads it.
#pragma once

#include "agent/runtime/streams.h"

namespace cuwarden::agent {

// Returns false if the context stays busy for 2 s without progress. It then returns at once until there is some.
bool wait_for_idle_context(Context& context);

}  // namespace cuwarden::agent
