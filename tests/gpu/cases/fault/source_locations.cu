// One fault, in contexts that make its source location hard to determine.
// every case: block=6 thread=9 access=read width=4
#include <thread>

#include "kernels.cuh"

static __device__ __forceinline__ float load_inner(const float* in, long long index) {
  return __ldg(in + index);  // @load_through_inlined
}
static __device__ __forceinline__ float load_outer(const float* in, long long index) {
  return 2 * load_inner(in, select_index(index));
}
static __global__ void load_through_inlined(const float* in, float* out, long long index) {
  out[get_thread_index()] = load_outer(in, index);
}

static __device__ __noinline__ float load_noinline(const float* in, long long index) {
  return 2 * in[index];  // @load_through_call
}
static __global__ void load_through_call(const float* in, float* out, long long index) {
  out[get_thread_index()] = load_noinline(in, select_index(index));
}

struct View {
  int rank;
  const float* data;
  long long index;
};
static __global__ void load_through_struct(View view, float* out) {
  out[get_thread_index()] = view.data[select_index(view.index)];  // @load_through_struct
}

// expect out-of-bounds kernel=load_through_inlined
CASE(inline_function) {
  float* in = NEW(float, kCount);  // @allocated
  print_expected_fault_at(in, kCount, kFarIndex);
  load_through_inlined<<<8, 128>>>(in, get_output(), kFarIndex);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_through_call
CASE(called_function) {
  float* in = NEW(float, kCount);  // @allocated
  print_expected_fault_at(in, kCount, kFarIndex);
  load_through_call<<<8, 128>>>(in, get_output(), kFarIndex);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_through_struct
CASE(pointer_in_struct) {
  float* in = NEW(float, kCount);  // @allocated
  print_expected_fault_at(in, kCount, kFarIndex);
  load_through_struct<<<8, 128>>>({1, in, kFarIndex}, get_output());  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_at
CASE(in_graph) {
  float* in = NEW(float, kCount);  // @allocated
  float* out = get_output();
  cudaStream_t stream = create_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  load_at<<<8, 128, 0, stream>>>(out, out, 0);
  load_at<<<8, 128, 0, stream>>>(in, out, kFarIndex);  // @captured
  load_at<<<8, 128, 0, stream>>>(out, out, 1);
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  print_expected_fault_at(in, kCount, kFarIndex);
  CHECK(cudaGraphLaunch(graph, stream));  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=load_at
CASE(among_many_launches) {
  float* in = NEW(float, kCount);  // @allocated
  unsigned* values = allocate_zeros();
  std::thread background_thread([values] {
    for (unsigned i = 0; i < 3000; ++i) launch_mix(cudaStreamPerThread, values, i);
  });
  cudaStream_t stream = create_stream();
  for (int i = 0; i < 2000; ++i) load_at<<<8, 128, 0, stream>>>(in, get_output(), i);
  print_expected_fault_at(in, kCount, kFarIndex);
  load_at<<<8, 128, 0, stream>>>(in, get_output(), kFarIndex);  // @launched
  for (int i = 0; i < 200; ++i) load_at<<<8, 128, 0, stream>>>(in, get_output(), i);
  background_thread.join();
  wait_for_device();
}
