// Reads /dev/kmsg.
#pragma once

#include "gpu/xid/kernel_log.h"

namespace cuwarden::gpu {

// Returns an invalid descriptor if this user may not read the log.
Fd open_kernel_messages();

// Feeds the pending records to `reader`, without blocking. Returns true if any came from the driver.
bool read_kernel_messages(const Fd& messages, KernelLogReader& reader);

}  // namespace cuwarden::gpu
