// Programs that nearly fill the GPU while they hold many small buffers, each of which has 2 MiB under --guard.
// every case: group=full-gpu message=moved
#include <vector>

#include "kernels.cuh"

static constexpr size_t kSpareBytes = size_t{384} << 20;
static constexpr int kBufferCount = 800;

static __global__ void add_to_total(const unsigned* values, unsigned* total) {
  atomicAdd(total, values[threadIdx.x] * (threadIdx.x + 1));
}

static size_t get_free_bytes() {
  size_t free_bytes = 0, total_bytes = 0;
  CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
  return free_bytes;
}

// Uses small buffers in every way after `fill_gpu` has run, and prints what they hold.
template <typename Function>
static void use_small_buffers(const Function& fill_gpu) {
  std::vector<unsigned*> buffers(kBufferCount);
  unsigned host[256];
  unsigned* total = NEW(unsigned, 1);
  CHECK(cudaMemset(total, 0, sizeof *total));
  for (int index = 0; index < kBufferCount; ++index) {
    for (int word = 0; word < 256; ++word) host[word] = index * 1000 + word;
    buffers[index] = NEW(unsigned, 256);
    CHECK(cudaMemcpy(buffers[index], host, sizeof host, cudaMemcpyHostToDevice));
  }
  wait_for_device();
  cudaStream_t stream = create_stream();
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMemcpyAsync(buffers[1], buffers[0], 512, cudaMemcpyDeviceToDevice, stream));
  CHECK(cudaMemsetAsync(buffers[2], 3, 512, stream));
  add_to_total<<<1, 256, 0, stream>>>(buffers[1], total);
  cudaGraphExec_t graph = instantiate_graph(end_capture(stream));
  CHECK(cudaGraphLaunch(graph, stream));

  fill_gpu();

  CHECK(cudaGraphLaunch(graph, stream));
  wait_for_device();
  CHECK(cudaMemset(buffers[3], 1, sizeof host));
  CHECK(cudaMemcpy(buffers[4], host, sizeof host, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy(buffers[5], buffers[6], sizeof host, cudaMemcpyDefault));
  for (const unsigned* values : buffers) add_to_total<<<1, 256>>>(values, total);
  CHECK(cudaMemcpy(host, total, sizeof *total, cudaMemcpyDeviceToHost));
  cudaPointerAttributes attributes;
  CHECK(cudaPointerGetAttributes(&attributes, total));
  printf("total %u, type %d on %d\n", host[0], attributes.type, attributes.device);
  for (unsigned* values : buffers) CHECK(cudaFree(values));
}

// expect nothing
CASE(nearly_full_gpu) {
  const size_t size = get_free_bytes() - kSpareBytes;
  use_small_buffers([=] { CHECK(cudaFree(NEW(char, size))); });
}

// Its own context uses part of the free memory that the parent measured.
CASE(filling_child) {
  size_t parent_free_bytes = 0;
  receive_message(&parent_free_bytes, sizeof parent_free_bytes);
  CHECK(cudaFree(NEW(char, parent_free_bytes - 3 * kSpareBytes)));
}

// expect nothing
CASE(child_fills_gpu) {
  const size_t free_bytes = get_free_bytes();
  use_small_buffers([=] { run_child("filling_child", &free_bytes, sizeof free_bytes); });
}
