// Verifies rewritten code statically, because the GPU checks no dependencies and nvdisasm accepts any scheduling. It
// shares the decoder with the rewriter, but not the control-flow graph, the liveness analysis or the latencies.
//
// On every path it requires that:
// - an inserted instruction keeps NVIDIA's distance from each fixed-latency producer and consumer of its registers;
// - it accesses no register that a queued or matrix instruction has yet to write, and writes none yet to be read;
// - a probe has waited for its own queued instructions when it ends;
// - no original instruction reads a register that a probe has overwritten and not restored;
// - a probe uses only registers that the warp has, and no uniform register of the kernel;
// - the original instructions keep their encoding, stall counts and waits, and the scheduling fields are valid.
#pragma once

#include <string>

#include "code/container/cubin.h"

namespace cuwarden::code {

// `rewritten` is what build_checked_kernel() made of `kernel`, a function of `original`. Returns a line for each
// hazard.
std::vector<std::string> find_hazards(const Cubin& original, const Function& kernel, const Cubin& rewritten);

// `rewritten` is what add_exit_barriers() made of `original`. Checks every kernel that changed.
std::vector<std::string> find_exit_barrier_hazards(const Cubin& original, const Cubin& rewritten);

}  // namespace cuwarden::code
