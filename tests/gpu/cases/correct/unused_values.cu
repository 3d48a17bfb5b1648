// Loads of memory that nothing wrote, whose values are only copied or are discarded.
#include "kernels.cuh"

constexpr int kValidCount = 1001, kPaddedCount = 1024;

struct alignas(16) PaddedRecord {
  int key;
  float value;
};

template <typename Element>
static __global__ void write_prefix(Element* values) {
  if (get_thread_index() < kValidCount) values[get_thread_index()] = get_thread_index() % 7;
}

static __global__ void write_records(PaddedRecord* records) {
  records[get_thread_index()].key = get_thread_index();
  asm volatile("" ::: "memory");
  records[get_thread_index()].value = 2;
}

static __global__ void update_records(const uint4* in, uint4* out) {
  uint4 record = in[get_thread_index()];
  record.x += 1;
  record.y = __float_as_uint(__uint_as_float(record.y) * 2);
  out[get_thread_index()] = record;
}

template <typename Element>
static __global__ void copy_through_shared(const Element* in, Element* out) {
  __shared__ Element tile[256];
  tile[threadIdx.x] = in[get_thread_index()];
  __syncthreads();
  out[get_thread_index() ^ 1] = tile[threadIdx.x ^ 1];
}

// The last vector is partly unwritten.
template <typename Element, typename Vector>
static __global__ void sum_masked_vectors(const Vector* in, Element* out, int count) {
  const Vector vector = in[threadIdx.x];
  const int index = 4 * threadIdx.x;
  Element sum = 0;
  if (index < count) sum += vector.x;
  if (index + 1 < count) sum += vector.y;
  sum += index + 2 < count ? vector.z * 3 : 0;
  sum += index + 3 < count ? vector.w : 0;
  atomicAdd(out, sum);
}

// Each lane computes, and only the valid ones store. Of the partial sums, only the first 8 are written.
template <typename Element>
static __global__ void reduce_valid_warps(const Element* in, Element* out, int count) {
  __shared__ Element partial_sums[32];
  Element value = in[get_thread_index()];
  asm volatile("" ::: "memory");
  value = value * value + 1;
  if (get_thread_index() < count) out[get_thread_index()] = value;
  if (threadIdx.x % 32 == 0) partial_sums[threadIdx.x / 32] = threadIdx.x;
  __syncthreads();
  Element sum = partial_sums[threadIdx.x % 32];
  for (int distance = 4; distance != 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x == 0) out[count + blockIdx.x] = sum;
}

template <typename Element, typename Vector>
static void use_valid_elements() {
  Element *values = NEW(Element, kPaddedCount), *copy = NEW(Element, kPaddedCount);
  auto* out = reinterpret_cast<Element*>(allocate_zeros());
  write_prefix<<<4, 256>>>(values);
  copy_through_shared<<<4, 256>>>(values, copy);
  reduce_valid_warps<<<4, 256>>>(copy, out, kValidCount);
  sum_masked_vectors<<<1, 256>>>(reinterpret_cast<Vector*>(copy), out + 2 * kPaddedCount, kValidCount);
  print_buffer_digest(out);
}

// expect nothing
CASE(unwritten_elements_are_discarded) {
  use_valid_elements<int, int4>();
  use_valid_elements<float, float4>();
}

// expect nothing
CASE(unwritten_padding_is_copied) {
  PaddedRecord *records = NEW(PaddedRecord, 256), *updated = NEW(PaddedRecord, 256), last;
  write_records<<<1, 256>>>(records);
  update_records<<<1, 256>>>(reinterpret_cast<uint4*>(records), reinterpret_cast<uint4*>(updated));
  CHECK(cudaMemcpy(&last, updated + 255, sizeof last, cudaMemcpyDeviceToHost));
  printf("%d %g\n", last.key, last.value);
}
