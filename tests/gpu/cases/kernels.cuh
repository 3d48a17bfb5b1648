// The kernels and helpers that several files use. Each file compiles its own copy, with its own flags.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "test_case.h"

static __device__ __forceinline__ int get_thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Returns `bad` in the faulting thread, and a valid index in the others.
static __device__ __forceinline__ long long select_index(long long bad) {
  return get_thread_index() == kFaultingThread ? bad : threadIdx.x % 16;
}

template <typename Element>
static __global__ void load_at(const Element* in, Element* out, long long index) {
  out[get_thread_index()] = in[select_index(index)];  // @load_at
}

template <typename Element>
static __global__ void store_at(Element* out, long long index, Element value) {
  out[select_index(index)] = value;  // @store_at
}

template <typename Element>
static __global__ void add_at(Element* counts, long long index) {
  atomicAdd(&counts[select_index(index)], Element(1));  // @add_at
}

// Only the faulting thread dereferences `bad`.
template <typename Element>
static __global__ void load_from(const Element* bad, const Element* good, Element* out) {
  out[get_thread_index()] = *(get_thread_index() == kFaultingThread ? bad : good);  // @load_from
}

template <typename Element>
static __global__ void store_to(Element* bad, Element* good) {
  *(get_thread_index() == kFaultingThread ? bad : good) = Element(1);  // @store_to
}

[[maybe_unused]] static __global__ void mix_values(unsigned* values, unsigned salt) {
  values[get_thread_index()] = values[get_thread_index()] * 31 + get_thread_index() + salt;
}

static inline void launch_mix(cudaStream_t stream, unsigned* values, unsigned salt) {
  mix_values<<<kCount / 256, 256, 0, stream>>>(values, salt);
}

static inline unsigned* allocate_zeros() {
  unsigned* values = NEW(unsigned, kCount);
  CHECK(cudaMemset(values, 0, kCount * sizeof *values));
  CHECK(cudaDeviceSynchronize());
  return values;
}

// Returns a buffer for results that are never read.
template <typename Element = float>
static Element* get_output() {
  static Element* const buffer = NEW(Element, 1024);
  return buffer;
}

static inline cudaStream_t create_stream() {
  cudaStream_t stream = nullptr;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static inline cudaGraph_t end_capture(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

static inline cudaGraphExec_t instantiate_graph(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  CHECK(cudaGraphInstantiate(&executable, graph));
  return executable;
}

static inline void wait_for_device() {
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
}

static inline void print_buffer_digest(const void* values) {
  static unsigned host[kCount];
  wait_for_device();
  CHECK(cudaMemcpy(host, values, sizeof host, cudaMemcpyDefault));
  print_digest(host, sizeof host);
}

static inline void require_attribute(cudaDeviceAttr attribute, int expected, const char* skip_reason) {
  int value = 0;
  CHECK(cudaDeviceGetAttribute(&value, attribute, 0));
  if (value != expected) skip_case(skip_reason);
}
