// Each kind of instruction and address space. No access leaves mapped memory or the block's shared memory granule.
// every case: block=6 thread=9 width=4
#include <cuda_pipeline_primitives.h>

#include "kernels.cuh"

// The address space is not known at compile time.
static __global__ void load_generic(const int* in, int* out, long long index, bool is_shared) {
  __shared__ int tile[100];
  tile[threadIdx.x % 100] = 1;
  __syncthreads();
  const int* source = is_shared ? tile : in;
  out[get_thread_index()] = source[select_index(index)];  // @load_generic
}

static __global__ void copy_asynchronously(const int4* in, int* out, long long index) {
  __shared__ int4 tile[128];
  __pipeline_memcpy_async(&tile[threadIdx.x], &in[select_index(index)], sizeof(int4));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  out[get_thread_index()] = tile[threadIdx.x].x;
}

static __device__ __noinline__ void store_element(int* out, long long index) {
  out[index] = 1;  // @store_in_callee
}
static __global__ void store_in_callee(int* out, long long index) {
  store_element(out, select_index(index));
  store_element(out, 0);
}

static __global__ void load_from_stack(int* out, long long index) {
  int values[64];
#pragma unroll 1
  for (int i = 0; i < 64; ++i) values[i] = clock();
  out[get_thread_index()] = values[select_index(index)];  // @load_from_stack
}

static __global__ void store_to_static_shared(int* out, long long index) {
  __shared__ int first[100], second[100];
  first[threadIdx.x % 100] = second[threadIdx.x % 100] = 0;
  __syncthreads();
  first[select_index(index)] = 1;  // @store_to_static_shared
  __syncthreads();
  out[get_thread_index()] = first[(threadIdx.x + 1) % 100] + second[(threadIdx.x + 2) % 100];
}

static __global__ void load_from_dynamic_shared(int* out, long long index) {
  extern __shared__ int dynamic_values[];
  dynamic_values[threadIdx.x] = 1;
  __syncthreads();
  out[get_thread_index()] = dynamic_values[select_index(index)];  // @load_from_dynamic_shared
}

// expect out-of-bounds kernel=load_generic access=read
CASE(generic_load_past_buffer) {
  int* in = NEW(int, 101);  // @allocated
  print_expected_fault_at(in, 101, 101);
  load_generic<<<8, 128>>>(in, get_output<int>(), 101, false);  // @launched
  wait_for_device();
}

// expect shared-out-of-bounds kernel=load_generic access=read
CASE(generic_load_past_shared) {
  load_generic<<<8, 128>>>(NEW(int, 101), get_output<int>(), 100, true);  // @launched
  wait_for_device();
}

// The line is in the toolkit's header.
// expect out-of-bounds kernel=copy_asynchronously access=read width=16
CASE(asynchronous_copy_straddles_end) {
  int* in = NEW(int, 1001);  // @allocated
  print_expected_fault_at(in, 1001, 1000);
  copy_asynchronously<<<8, 128>>>(reinterpret_cast<int4*>(in), get_output<int>(), 250);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_in_callee access=write
CASE(store_past_in_callee) {
  int* out = NEW(int, 101);  // @allocated
  print_expected_fault_at(out, 101, 101);
  store_in_callee<<<8, 128>>>(out, 101);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_from_stack access=read space=stack
CASE(load_past_stack_array) {
  print_expected_offset(256, 256);
  load_from_stack<<<8, 128>>>(get_output<int>(), 64);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_from_stack access=read space=stack
CASE(load_before_stack_array) {
  print_expected_offset(256, -4);
  load_from_stack<<<8, 128>>>(get_output<int>(), -1);  // @launched
  wait_for_device();
}

// expect shared-out-of-bounds kernel=store_to_static_shared access=write
CASE(store_into_next_shared_array) {
  print_expected_offset(400, 400);
  store_to_static_shared<<<8, 128>>>(get_output<int>(), 100);  // @launched
  wait_for_device();
}

// expect shared-out-of-bounds kernel=load_from_dynamic_shared access=read
CASE(load_past_dynamic_shared) {
  print_expected_offset(1000, 1000);
  load_from_dynamic_shared<<<8, 128, 251 * sizeof(int)>>>(get_output<int>(), 250);
  load_from_dynamic_shared<<<8, 128, 250 * sizeof(int)>>>(get_output<int>(), 250);  // @launched
  wait_for_device();
}
