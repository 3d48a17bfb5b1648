// More faults that enabling core dumps would mask: see masked_faults.cu.
// every case: kernel=store_at block=6 thread=9 access=write width=4 evidence=last-store modes=native,run
#include <unistd.h>

#include "green_context.h"
#include "kernels.cuh"

static __global__ void store_through_table(unsigned* const* table) { **table = 1; }

static void launch_last_store(cudaStream_t stream = nullptr) {
  float* out = NEW(float, kCount);  // @allocated
  print_expected_fault_at(out, kCount, kFarIndex);
  store_at<<<8, 128, 0, stream>>>(out, kFarIndex, 1.0F);  // @launched
}

// No kernel has `flag` among its arguments.
static void poll_through_pointer(volatile unsigned* flag) {
  unsigned** table = NEW(unsigned*, 1);
  CHECK(cudaMemcpy(table, &flag, sizeof flag, cudaMemcpyHostToDevice));
  store_through_table<<<1, 1>>>(table);
  CHECK(cudaDeviceSynchronize());
  *flag = 0;
  launch_last_store();
  for (int index = 0; index < 20; ++index) store_through_table<<<1, 1>>>(table);
  for (int index = 0; index < 3000 && *flag == 0; ++index) usleep(100);
  if (*flag != 0) report_leak("a queued kernel wrote to host memory");
  CHECK(cudaDeviceSynchronize());
}

// expect out-of-bounds
CASE(last_store_in_green_stream) {
  CHECK(cudaFree(nullptr));
  launch_last_store(GreenContext().stream);
  CHECK(cudaDeviceSynchronize());
}

// expect out-of-bounds
CASE(queued_work_reaches_pinned_through_pointer) {
  unsigned* flag = nullptr;
  CHECK(cudaMallocHost(&flag, sizeof *flag));
  poll_through_pointer(flag);
}

// expect out-of-bounds optional=error
CASE(queued_work_reaches_managed_through_pointer) {
  unsigned* flag = nullptr;
  CHECK(cudaMallocManaged(&flag, sizeof *flag));
  poll_through_pointer(flag);
}

// The only thread waits for the error, so the process is not killed.
// expect out-of-bounds status=1
CASE(managed_memory_behind_fault_with_wait) {
  unsigned* values = nullptr;
  CHECK(cudaMallocManaged(&values, kCount * sizeof *values));
  mix_values<<<1, 1>>>(values, 1);
  launch_last_store();
  mix_values<<<1, 1>>>(values, 1);
  CHECK(cudaDeviceSynchronize());
}
