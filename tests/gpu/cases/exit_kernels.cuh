// A store before a conditional exit that precedes a block barrier. Under --guard, one such exit's trampoline fits in
// the kernel's padding, and six make its section grow.
#pragma once

#include "kernels.cuh"

constexpr int kThreadCount = 8 * 128;

static __device__ unsigned initial_value = 7;

// In the last round, the faulting thread stores at `index`, and a block's first `exit_count` threads have exited after
// it. That count is `exit_step` lower in each earlier round.
template <int kRoundCount>
static __global__ void store_and_exit(unsigned* out, long long index, int exit_count, int exit_step) {
  __shared__ unsigned tile[kRoundCount][128];
  const int thread = get_thread_index();
  unsigned value = initial_value + thread;
#pragma unroll
  for (int round = 0; round < kRoundCount; ++round) {
    tile[round][threadIdx.x] = value;
    const bool uses_index = thread == kFaultingThread && round == kRoundCount - 1;
    out[uses_index ? index : round * kThreadCount + thread] = value;  // @store_and_exit
    if (static_cast<int>(threadIdx.x) < exit_count - (kRoundCount - 1 - round) * exit_step) return;
    __syncthreads();
    value = value * 31 + tile[round][(threadIdx.x + 127) / 2];
  }
  out[kRoundCount * kThreadCount + thread] = value;
}
