// A warp whose last store faults has exited before the fault is reported, so its registers are lost. An error barrier
// (ERRBAR) before the exit blocks the warp until its accesses have been checked.
//
// No instruction changes its offset. An EXIT becomes a branch to one of these, which overwrite the padding at the
// kernel's end, and extend its section if that is too short:
//
//   the tail, which exits share:  ERRBAR; EXIT                        The branch has the exit's guard.
//   a trampoline for one exit:    ERRBAR; the exit; a branch back     The branch is unconditional.
//
// Only exiting threads pay for the tail, but they diverge and exit later than the compiler assumes. So a conditional
// exit that a block barrier can follow gets a trampoline.
#pragma once

#include "code/container/fatbin.h"

namespace cuwarden::code {

struct BarrierCounts {
  uint64_t instrumented_count = 0;  // kernels in which every exit that can follow a store has a barrier
  uint64_t skipped_count = 0;       // kernels with at least one such exit that could not be rewritten safely

  bool operator==(const BarrierCounts&) const = default;
};

// Rewrites `cubin` for a GPU of architecture `gpu_sm`. It may grow. Accepts arbitrary bytes.
BarrierCounts add_exit_barriers(Buffer& cubin, int gpu_sm);

}  // namespace cuwarden::code
