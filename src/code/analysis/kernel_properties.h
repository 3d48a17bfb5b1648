// Side effects and sources of nondeterminism in a kernel's machine code: whether it can be executed twice, and whether
// two executions must give the same result.
#pragma once

#include "code/analysis/kernel_index.h"

namespace cuwarden::code {

struct KernelProperties {
  bool calls_printf = false;
  bool calls_device_runtime = false;  // malloc, free, a device-side launch: any call but printf and assert
  bool uses_device_heap = false;      // directly, or in a kernel that it launches
  bool writes_surfaces = false;

  bool uses_atomics = false;
  bool has_polling_loop = false;  // over a read that observes writes by other blocks or the host
  bool can_time_out = false;      // a clock or an attempt counter can end that loop
  bool reads_clock = false;
  bool reads_sm_id = false;  // or its warp slot

  bool operator==(const KernelProperties&) const = default;
};

// Analyzes `kernel` and every function that it may call.
KernelProperties compute_kernel_properties(const KernelIndex& index, const Function& kernel);

}  // namespace cuwarden::code
