// A 32-bit offset wraps, and the address stays inside a buffer of over 4 GiB.
// every case: block=6 thread=9 access=write
#include "kernels.cuh"

constexpr size_t kRowLength = 90'000, kRowCount = 48'000;

template <typename Index>
static __global__ void store_to_row_start(char* rows, Index last_row, Index row_length) {
  const Index row = get_thread_index() == kFaultingThread ? last_row : threadIdx.x;
  const Index offset = row * row_length;  // @store_to_row_start
  rows[offset] = 1;
}

// The first launch computes the same offset with 64 bits.
// expect index-overflow kernel=store_to_row_start
CASE(row_offset_wraps) {
  char* rows = NEW(char, kRowCount* kRowLength);
  store_to_row_start<size_t><<<8, 128>>>(rows, kRowCount - 1, kRowLength);
  store_to_row_start<unsigned><<<8, 128>>>(rows, kRowCount - 1, kRowLength);  // @launched
  wait_for_device();
}
