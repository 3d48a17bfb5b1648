// Groups a hung kernel's threads by location and activity.
#pragma once

#include "diagnose/site/running_kernel.h"

namespace cuwarden::diagnose {

// A hang is attributed to the threads with the lowest value.
enum class ThreadActivity {
  spinning = 0,      // in a loop that polls memory or the clock
  looping = 1,       // in some other loop
  at_barrier = 2,    // __syncthreads, or a cluster's barrier
  at_warp_sync = 3,  // waits for other threads of its warp
  running = 4,
};

struct ThreadGroup {
  std::vector<symbols::Frame> frames;
  std::string function;  // with `offset`, as in FaultSite
  uint64_t offset = 0;
  ThreadActivity activity = ThreadActivity::running;
  uint64_t thread_count = 0;
  uint64_t block_count = 0;
  Dim3 block{};  // of the group's first thread
  Dim3 thread{};
};

struct StalledKernel {
  size_t device = 0;
  RunningKernel kernel;
  std::vector<ThreadGroup> groups;  // by source line, or else by instruction or loop; the smallest first
};

// Returns one entry for each grid that has threads on a GPU.
std::vector<StalledKernel> group_threads(const dump::State& state);

}  // namespace cuwarden::diagnose
