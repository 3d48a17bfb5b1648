// NVIDIA does not publish the instruction encoding, so --sanitize is validated on the user's GPU: once for each
// architecture, driver and build of cuwarden, built-in kernels run under the agent in a separate process.
#pragma once

#include "supervise/session/options.h"

namespace cuwarden::supervise {

// Does nothing without --sanitize. Throws if the validation fails on a visible GPU, or if it cannot run and the
// architecture is not one that cuwarden is tested on. With a cached pass, it starts no process.
void validate_sanitizer(const Options& options);

}  // namespace cuwarden::supervise
