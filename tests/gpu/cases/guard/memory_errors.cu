// Common memory errors, none of which faults natively.
// every case: width=4
#include "kernels.cuh"

static __global__ void scale_all(float* values) {
  values[get_thread_index()] = 2;  // @scale_all
}

static __global__ void copy_up_to(const float* in, float* out, int count) {
  if (get_thread_index() <= count) out[get_thread_index() % 1024] = in[get_thread_index()];  // @copy_up_to
}

static __global__ void read_halo(const float* in, float* out, int count, int halo) {
  const int i = get_thread_index();
  if (i < count - 1) out[i] = in[i + halo];  // @read_halo
}

static __global__ void histogram(int* bins, int first_value) {
  atomicAdd(&bins[(first_value + get_thread_index()) / 4], 1);  // @histogram
}

static __global__ void transpose(const float* in, float* out, int rows, int columns) {
  if (blockIdx.x == 16 && threadIdx.x == 0) out[0] = in[blockIdx.x * rows + threadIdx.x % columns];  // @transpose
}

static __global__ void load_through_table(float* const* table, float* out, long long index) {
  out[get_thread_index()] = table[0][select_index(index)];  // @load_through_table
}

static __global__ void read_byte(const char* in, char* out, unsigned position) {
  out[get_thread_index()] = in[static_cast<int>(get_thread_index() == kFaultingThread ? position : 0)];  // @read_byte
}

// The last block is past the end. Any of its warps may be the one that is caught.
// expect out-of-bounds kernel=scale_all access=write block=7 thread=0|32|64|96 spread=512
CASE(unguarded_tail) {
  float* values = NEW(float, 896);  // @allocated
  print_expected_fault_at(values, 896, 896);
  scale_all<<<8, 128>>>(values);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=copy_up_to access=read block=8 thread=0
CASE(less_or_equal) {
  float* in = NEW(float, 1024);  // @allocated
  print_expected_fault_at(in, 1024, 1024);
  copy_up_to<<<9, 128>>>(in, get_output(), 1024);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=read_halo access=read block=7 thread=126
CASE(late_halo_read) {
  float* in = NEW(float, 1024);  // @allocated
  for (int step = 0; step < 3000; ++step) {
    if (step == 2718) print_expected_fault_at(in, 1024, 1024);
    read_halo<<<8, 128>>>(in, get_output(), 1024, step == 2718 ? 2 : 1);  // @launched
  }
  wait_for_device();
}

// expect out-of-bounds kernel=histogram access=atomic block=7 thread=127
CASE(histogram_top_bin) {
  int* bins = NEW(int, 256);  // @allocated
  print_expected_fault_at(bins, 256, 256);
  histogram<<<8, 128>>>(bins, 1);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=transpose access=read block=16 thread=0
CASE(wrong_stride) {
  float* in = NEW(float, 64 * 16);  // @allocated
  print_expected_fault_at(in, 64 * 16, 16 * 64);
  transpose<<<64, 16>>>(in, get_output(), 64, 16);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write block=6 thread=9
CASE(count_for_bytes) {
  float* values = nullptr;
  CHECK(cudaMalloc(&values, kCount));  // @allocated
  print_expected_fault_at(values, kCount / 4, kCount - 1);
  store_at<<<8, 128>>>(values, kCount - 1, 1.0F);  // @launched
  wait_for_device();
}

// The buffer is not an argument of the kernel.
// expect out-of-bounds kernel=load_through_table access=read block=6 thread=9
CASE(through_pointer_table) {
  float* row = NEW(float, 1024);  // @allocated
  float** table = NEW(float*, 1);
  CHECK(cudaMemcpy(table, &row, sizeof row, cudaMemcpyHostToDevice));
  print_expected_fault_at(row, 1024, 1030);
  load_through_table<<<8, 128>>>(table, get_output(), 1030);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write block=6 thread=9
CASE(row_past_pitched) {
  float* rows = nullptr;
  size_t pitch = 0;
  CHECK(cudaMallocPitch(&rows, &pitch, 1000, 100));  // @allocated
  print_expected_fault(rows, pitch * 100, pitch * 100);
  store_at<<<8, 128>>>(rows, pitch * 100 / 4, 1.0F);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=store_at access=write block=6 thread=9
CASE(past_end_in_graph) {
  float* values = NEW(float, kCount);  // @allocated
  cudaStream_t stream = create_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  store_at<<<8, 128, 0, stream>>>(values, kCount, 1.0F);  // @captured
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  print_expected_fault_at(values, kCount, kCount);
  CHECK(cudaGraphLaunch(graph, stream));  // @launched
  wait_for_device();
}

// Large buffers are adjacent.
// expect out-of-bounds kernel=store_at access=write block=6 thread=9
CASE(far_into_another_buffer) {
  constexpr long long kLarge = 16 << 20;
  NEW(float, kLarge);
  float* values = NEW(float, kLarge);  // @allocated
  NEW(float, kLarge);
  print_expected_fault_at(values, kLarge, kLarge * 3 / 2);
  store_at<<<8, 128>>>(values, kLarge * 3 / 2, 1.0F);  // @launched
  wait_for_device();
}

// expect out-of-bounds kernel=read_byte access=read width=1 block=6 thread=9
CASE(wrapped_into_another_buffer) {
  constexpr size_t kBytes = (size_t{2} << 30) + (32 << 20);
  char* buffers[3];
  for (char*& buffer : buffers) {
    if (cudaMalloc(&buffer, kBytes) != cudaSuccess) skip_case("it needs 7 GiB");  // @allocated
  }
  print_expected_fault_at(buffers[1], kBytes, -(1LL << 31) + 5);
  read_byte<<<8, 128>>>(buffers[1], get_output<char>(), (1U << 31) + 5);  // @launched
  wait_for_device();
}
