// Kernels that spin until their timeout.
#include "kernels.cuh"

constexpr unsigned long long kSpinTimeoutNs = 8'000'000'000;

// The first owner never releases the lock.
static __global__ void take_lock(unsigned* lock) {
  const auto start = GPU_NANOSECONDS;
  if (threadIdx.x != 0) return;
  while (atomicCAS(lock, 0, 1) != 0 && GPU_NANOSECONDS - start < kSpinTimeoutNs) continue;  // @take_lock
  lock[1] += 1;
}

// One warp waits for a value that is written only after the barrier that it has not reached.
static __global__ void miss_barrier(volatile unsigned* ready) {
  const auto start = GPU_NANOSECONDS;
  if (threadIdx.x / 32 == 3) {
    while (*ready == 0 && GPU_NANOSECONDS - start < kSpinTimeoutNs) continue;  // @miss_barrier
  }
  __syncthreads();  // @waiting
  *ready = 1;
}

static __global__ void wait_for_flag(const volatile unsigned* flag) {
  const auto start = GPU_NANOSECONDS;
  if (blockIdx.x != 2 || threadIdx.x != 5) return;
  while (*flag == 0 && GPU_NANOSECONDS - start < kSpinTimeoutNs) continue;  // @wait_for_flag
}

// expect hang kernel=take_lock odd=3
CASE(spin_lock) {
  unsigned* lock = allocate_zeros();
  print_expected_fault();
  take_lock<<<4, 32>>>(lock);  // @launched
  wait_for_device();
}

// expect hang kernel=miss_barrier odd=32 waiting=224
CASE(missed_barrier) {
  unsigned* ready = allocate_zeros();
  print_expected_fault();
  miss_barrier<<<1, 256>>>(ready);  // @launched
  wait_for_device();
}

// expect hang kernel=wait_for_flag block=2 thread=5 odd=1 optional=block,thread
CASE(flag_never_set) {
  unsigned* flag = allocate_zeros();
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, 0);
  print_expected_fault();
  wait_for_flag<<<4, 64>>>(flag);  // @launched
  for (unsigned i = 0; i < 20; ++i) launch_mix(nullptr, values, i);
  wait_for_device();
}
