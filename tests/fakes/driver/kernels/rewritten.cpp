// Kernels that print how the agent rewrote their code.
#include <unistd.h>

#include <cstdio>

#include "fakes/driver/kernel.h"

namespace cuwarden::fake {
namespace {

// Runs for `microseconds` per wave of 64 blocks. Only a sliced launch passes `slice`.
void run_waves(const Launch& launch, uint64_t microseconds, std::array<unsigned, 6> slice) {
  dprintf(STDOUT_FILENO, "%u blocks from %u of %u\n", launch.grid[0], slice[0], slice[3]);
  launch.run_for(std::chrono::microseconds(microseconds * ((launch.grid[0] + 63) / 64)));
}

void count_barriers(const Launch& launch) {
  const std::string_view barrier_then_exit("\xab\x79\0\0\0\0\0\0\0\0\0\0\0\xc0\x0f\0\x4d\x79", 18);
  int count = 0;
  for (size_t position = 0; (position = launch.image->find(barrier_then_exit, position + 1)) != std::string::npos;)
    ++count;
  dprintf(STDOUT_FILENO, "%d barriers\n", count);
}

const Kernel kKernels[] = {{"waves", run_waves}, {"count_barriers", count_barriers}};

}  // namespace
}  // namespace cuwarden::fake
