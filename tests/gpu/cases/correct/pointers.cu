// Valid pointer arithmetic that hides which buffer an access belongs to.
#include "kernels.cuh"

constexpr int kBlockCount = kCount / 256;

static unsigned* allocate_mixed_values(unsigned salt) {
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, salt);
  return values;
}

static __global__ void add_from_end(const unsigned* end, unsigned* out) {
  out[get_thread_index()] += end[-1 - get_thread_index()];
}

// Natively, the end of `in` is the beginning of the next buffer.
// expect nothing
CASE(pointer_past_end) {
  unsigned *in = allocate_mixed_values(1), *out = allocate_mixed_values(2);
  add_from_end<<<kBlockCount, 256>>>(in + kCount, out);
  print_buffer_digest(out);
}

static __global__ void add_one_based(const unsigned* in, unsigned* out, int first_index) {
  out[first_index + get_thread_index()] += in[first_index + get_thread_index()];
}

// expect nothing
CASE(one_based_pointers) {
  unsigned *in = allocate_mixed_values(1), *out = allocate_mixed_values(2);
  add_one_based<<<kBlockCount, 256>>>(in - 1, out - 1, 1);
  print_buffer_digest(out);
}

// Walks `in`, and reaches `out` through the distance between them.
static __global__ void add_at_distance(unsigned* in, unsigned* out, int count) {
  const ptrdiff_t distance = out - in;
  for (unsigned* source = in + get_thread_index(); source < in + count; source += 1024) source[distance] += *source;
}

// expect nothing
CASE(pointer_difference) {
  unsigned *in = allocate_mixed_values(1), *out = allocate_mixed_values(2);
  add_at_distance<<<4, 256>>>(in, out, kCount);
  print_buffer_digest(out);
}

static __global__ void swap_buffers_each_step(unsigned* in, unsigned* out, int step_count) {
#pragma unroll 1
  for (int step = 0; step < step_count; ++step) {
    out[get_thread_index()] += in[get_thread_index() ^ 1] * 3;
    __syncthreads();
    unsigned* const previous = in;
    in = out;
    out = previous;
  }
}

// expect nothing
CASE(swapped_pointers) {
  unsigned *in = allocate_mixed_values(1), *out = allocate_mixed_values(2);
  swap_buffers_each_step<<<kBlockCount, 256>>>(in, out, 5);
  print_buffer_digest(out);
}

template <int kRowCount>
struct Rows {
  const unsigned* pointers[kRowCount];
};

template <int kRowCount>
static __global__ void add_rows(const __grid_constant__ Rows<kRowCount> rows, unsigned* out) {
  const int i = get_thread_index();
  out[i] += rows.pointers[blockIdx.x * 37 % kRowCount][i] + rows.pointers[kRowCount - 1][i];
}

template <int kRowCount>
static void launch_add_rows(unsigned* out) {
  const unsigned* const inputs[] = {allocate_mixed_values(1), allocate_mixed_values(2), allocate_mixed_values(3)};
  Rows<kRowCount> rows;
  for (int row = 0; row < kRowCount; ++row) rows.pointers[row] = inputs[row % 3];
  add_rows<<<kBlockCount, 256>>>(rows, out);
  print_buffer_digest(out);
}

// The sizes are the limit of 4 KiB, between the limits, and the limit of 32,764 bytes.
// expect nothing
CASE(large_parameters) {
  unsigned* out = allocate_zeros();
  launch_add_rows<511>(out);
  launch_add_rows<1200>(out);
  launch_add_rows<4094>(out);
}

// More values are live than there are registers, at an access through a loaded pointer.
template <int kRegisterCount>
static __global__ __maxnreg__(kRegisterCount) void use_all_registers(unsigned* const* rows, int step_count) {
  constexpr int kValueCount = kRegisterCount + 4;
  unsigned values[kValueCount];
#pragma unroll
  for (int i = 0; i < kValueCount; ++i) values[i] = threadIdx.x * i;
#pragma unroll 1
  for (int step = 0; step < step_count; ++step) {
    unsigned& element = rows[step % 2][get_thread_index()];
    const unsigned factor = element | 1;
#pragma unroll
    for (int i = 0; i < kValueCount; ++i) values[i] = values[i] * factor + values[(i + kValueCount - 1) % kValueCount];
    element = values[kValueCount - 1];
  }
}

// Each block needs all of a multiprocessor's registers.
// expect nothing
CASE(register_pressure) {
  unsigned* const rows[] = {allocate_mixed_values(1), allocate_mixed_values(2)};
  unsigned** table = NEW(unsigned*, 2);
  CHECK(cudaMemcpy(table, rows, sizeof rows, cudaMemcpyHostToDevice));
  use_all_registers<128><<<kCount / 512, 512>>>(table, 5);
  print_buffer_digest(rows[0]);
  use_all_registers<255><<<kCount / 256, 256>>>(table, 5);
  print_buffer_digest(rows[0]);
}
