// The driver runs queued kernels for 3 ms after a dump, and no fence precedes a kernel. This hides what they write from
// any reader that does not go through a hooked call.
#pragma once

#include "trace/records.h"

namespace cuwarden::agent {

// Call while the driver is blocked in writing a dump. Detaches pinned memory from the GPU where that is enough, and
// returns why the process must be killed at the dump's end, if it must.
trace::TerminationReason contain_queued_kernels();

}  // namespace cuwarden::agent
