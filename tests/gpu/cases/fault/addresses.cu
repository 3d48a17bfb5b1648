// Each cause of an illegal address.
// every case: block=6 thread=9 access=read width=4
#include "kernels.cuh"

// The fence keeps the warp resident until the store has failed.
static __global__ void store_with_fence(float* out, long long index) {
  out[select_index(index)] = 1;  // @store_with_fence
  __threadfence();
  out[32] = 2;
}

static __global__ void read_row(const float* in, float* out, unsigned last_row, unsigned width) {
  const int index = (get_thread_index() == kFaultingThread ? last_row : 0) * width + threadIdx.x;
  out[get_thread_index()] = in[index];  // @read_row
}

static __global__ void read_volume(const double* in, double* out, long long index) {
  const bool is_faulting_thread =
      blockIdx.x == 1 && blockIdx.y == 2 && blockIdx.z == 3 && threadIdx.x == 5 && threadIdx.y == 6 && threadIdx.z == 1;
  out[threadIdx.x] = in[is_faulting_thread ? index : threadIdx.x];  // @read_volume
}

// expect out-of-bounds kernel=load_at
CASE(far_read) {
  float* in = NEW(float, kCount);  // @allocated
  print_expected_fault_at(in, kCount, kFarIndex);
  load_at<<<8, 128>>>(in, get_output(), kFarIndex);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_with_fence access=write
CASE(far_write) {
  float* out = NEW(float, kCount);  // @allocated
  print_expected_fault_at(out, kCount, -kFarIndex);
  store_with_fence<<<8, 128>>>(out, -kFarIndex);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=add_at access=atomic evidence=last-store
CASE(far_atomic) {
  int* counts = NEW(int, kCount);  // @allocated
  print_expected_fault_at(counts, kCount, kFarIndex);
  add_at<<<8, 128>>>(counts, kFarIndex);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=read_volume width=8 block=1,2,3 thread=5,6,1
CASE(three_dimensions) {
  double* in = NEW(double, kCount);  // @allocated
  print_expected_fault_at(in, kCount, kFarIndex);
  read_volume<<<dim3(2, 3, 4), dim3(8, 8, 2)>>>(in, get_output<double>(), kFarIndex);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=read_row message=32
CASE(wrapped_index) {
  constexpr size_t kWidth = 1 << 16, kRows = (1 << 15) + 1;
  float* in = nullptr;
  if (cudaMalloc(&in, kRows * kWidth * 4) != cudaSuccess) skip_case("it needs 8 GiB");  // @allocated
  print_expected_fault_at(in, kRows * kWidth, -(1LL << 31) + 9);
  read_row<<<8, 128>>>(in, get_output(), kRows - 1, kWidth);  // @launched
  wait_for_device();
}

// expect null-pointer kernel=load_from
CASE(null_pointer) {
  const auto* member = reinterpret_cast<const float*>(16);
  print_expected_fault(member);
  load_from<<<8, 128>>>(member, get_output(), get_output());  // @launched
  wait_for_device();
}

// expect host-pointer kernel=load_from
CASE(host_pointer) {
  require_attribute(cudaDevAttrPageableMemoryAccess, 0, "this GPU can read any host memory");
  const float* host = new float[1024]();
  print_expected_fault(host);
  load_from<<<8, 128>>>(host, get_output(), get_output());  // @launched
  wait_for_device();
}

// expect illegal-address kernel=load_from
CASE(wild_pointer) {
  const auto* wild = reinterpret_cast<const float*>(0x123456789ab0);
  print_expected_fault(wild);
  load_from<<<8, 128>>>(wild, get_output(), get_output());  // @launched
  wait_for_device();
}

// expect use-after-free kernel=load_from
CASE(freed_memory) {
  load_from<<<8, 128>>>(get_output(), get_output(), get_output());
  float* freed_buffer = NEW(float, 16 << 20);  // @allocated
  CHECK(cudaFree(freed_buffer));               // @freed
  print_expected_fault_at(freed_buffer, 16 << 20, 100);
  load_from<<<8, 128>>>(freed_buffer + 100, get_output(), get_output());  // @launched
  wait_for_device();
}

// expect illegal-address kernel=load_from
CASE(other_gpu) {
  if (cudaSetDevice(1) != cudaSuccess) skip_case("it needs two GPUs");
  float* remote = NEW(float, kCount);  // @allocated
  CHECK(cudaSetDevice(0));
  print_expected_fault_at(remote, kCount, 0);
  load_from<<<8, 128>>>(remote, get_output(), get_output());  // @launched
  wait_for_device();
}

// expect misaligned kernel=load_from width=16
CASE(misaligned_vector) {
  char* bytes = NEW(char, kCount);  // @allocated
  print_expected_fault_at(bytes, kCount, 4);
  load_from<<<8, 128>>>(reinterpret_cast<float4*>(bytes + 4), get_output<float4>(), get_output<float4>());  // @launched
  wait_for_device();
}
