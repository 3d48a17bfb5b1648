// The plain CUDA kernels of sanitize.py. Each line of input is "NAME LAUNCHES", and gets a line
// "result SECONDS CHECKSUM": the time of one launch, and a hash of the output of the kernel's first launch.
#include <cstdio>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#define CHECK(call) check_result(call, #call)

namespace {

constexpr int kSide = 8192, kCount = kSide * kSide, kTile = 32, kMatrixSide = 2048, kBinCount = 256, kRowCount = 1024;
constexpr int kRowLength = kCount / kRowCount;

void check_result(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
  std::exit(1);
}

__device__ int get_thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The indices are permuted within ranges of 4096.
__global__ void initialize_inputs(float* values, int* indices) {
  const unsigned i = get_thread_index();
  values[i] = (i * 2654435761U >> 24) / 256.0F;
  indices[i] = i / 4096 * 4096 + i * 2654435761U % 4096;
}

__global__ void axpy(const float* x, float* y, int count) {
  if (const int i = get_thread_index(); i < count) y[i] += 2 * x[i];
}

__global__ void stencil(const float* in, float* out, int side) {
  const int x = get_thread_index(), y = blockIdx.y, i = y * side + x;
  if (min(x, y) == 0 || max(x, y) >= side - 1) return;
  out[i] = 0.2F * (in[i] + in[i - 1] + in[i + 1] + in[i - side] + in[i + side]);
}

__global__ void transpose(const float* in, float* out, int side) {
  __shared__ float tile[kTile][kTile + 1];
  const int x = blockIdx.x * kTile, y = blockIdx.y * kTile;
  for (int row = threadIdx.y; row < kTile; row += 8) tile[row][threadIdx.x] = in[(y + row) * side + x + threadIdx.x];
  __syncthreads();
  for (int row = threadIdx.y; row < kTile; row += 8) out[(x + row) * side + y + threadIdx.x] = tile[threadIdx.x][row];
}

__global__ void multiply_tiles(const float* a, const float* b, float* out, int side) {
  __shared__ float a_tile[kTile][kTile], b_tile[kTile][kTile];
  const int column = get_thread_index(), row = blockIdx.y * kTile + threadIdx.y;
  float sum = 0;
  for (int start = 0; start < side; start += kTile) {
    a_tile[threadIdx.y][threadIdx.x] = a[row * side + start + threadIdx.x];
    b_tile[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * side + column];
    __syncthreads();
    for (int k = 0; k < kTile; ++k) sum += a_tile[threadIdx.y][k] * b_tile[k][threadIdx.x];
    __syncthreads();
  }
  out[row * side + column] = sum;
}

__global__ void histogram(const float* in, int* bins, int count) {
  __shared__ int block_bins[kBinCount];
  block_bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = get_thread_index(); i < count; i += gridDim.x * blockDim.x)
    atomicAdd(&block_bins[static_cast<int>(in[i] * kBinCount)], 1);
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], block_bins[threadIdx.x]);
}

__global__ void gather(const float* in, const int* indices, float* out, int count) {
  if (const int i = get_thread_index(); i < count) out[i] = in[indices[i]];
}

__global__ void scale_rows(const float* const* rows, float* out, int row_length) {
  out[blockIdx.y * row_length + get_thread_index()] = 2 * rows[blockIdx.y][get_thread_index()];
}

template <typename Element>
Element* allocate_buffer(size_t count) {
  Element* buffer = nullptr;
  CHECK(cudaMalloc(&buffer, count * sizeof(Element)));
  return buffer;
}

// Returns a table of pointers to copies of the rows of `in`, each in its own buffer.
const float** copy_rows(const float* in) {
  std::vector<float*> rows(kRowCount);
  for (int index = 0; index < kRowCount; ++index) {
    rows[index] = allocate_buffer<float>(kRowLength);
    CHECK(cudaMemcpyAsync(rows[index], in + index * kRowLength, kRowLength * sizeof(float), cudaMemcpyDefault));
  }
  const float** table = allocate_buffer<const float*>(kRowCount);
  CHECK(cudaMemcpy(table, rows.data(), kRowCount * sizeof(float*), cudaMemcpyDefault));
  return table;
}

unsigned compute_checksum(const float* values) {
  static std::string bytes(kCount * sizeof(float), 0);
  CHECK(cudaMemcpy(bytes.data(), values, bytes.size(), cudaMemcpyDefault));
  return std::hash<std::string>()(bytes);
}

// An untimed launch keeps the GPU busy while the others are queued.
float measure_launch_seconds(const std::function<void()>& launch, int launch_count) {
  static cudaEvent_t events[2];
  for (cudaEvent_t& event : events) {
    if (!event) CHECK(cudaEventCreate(&event));
  }
  launch();
  CHECK(cudaEventRecord(events[0]));
  for (int i = 0; i < launch_count; ++i) launch();
  CHECK(cudaGetLastError());
  CHECK(cudaEventRecord(events[1]));
  CHECK(cudaEventSynchronize(events[1]));
  float milliseconds = 0;
  CHECK(cudaEventElapsedTime(&milliseconds, events[0], events[1]));
  return milliseconds / 1e3F / launch_count;
}

}  // namespace

int main() {
  float *in = allocate_buffer<float>(kCount), *out = allocate_buffer<float>(kCount);
  int* indices = allocate_buffer<int>(kCount);
  initialize_inputs<<<kCount / 256, 256>>>(in, indices);
  const float** rows = copy_rows(in);
  const dim3 matrix_grid(kMatrixSide / kTile, kMatrixSide / kTile);
  const std::map<std::string, std::function<void()>> launches = {
      {"axpy", [=] { axpy<<<kCount / 256, 256>>>(in, out, kCount); }},
      {"stencil", [=] { stencil<<<dim3(kSide / 256, kSide), 256>>>(in, out, kSide); }},
      {"transpose", [=] { transpose<<<dim3(kSide / kTile, kSide / kTile), dim3(kTile, 8)>>>(in, out, kSide); }},
      {"tiled-sgemm", [=] { multiply_tiles<<<matrix_grid, dim3(kTile, kTile)>>>(in, in, out, kMatrixSide); }},
      {"histogram", [=] { histogram<<<2048, kBinCount>>>(in, reinterpret_cast<int*>(out), kCount); }},
      {"gather", [=] { gather<<<kCount / 256, 256>>>(in, indices, out, kCount); }},
      {"pointer-array", [=] { scale_rows<<<dim3(kRowLength / 256, kRowCount), 256>>>(rows, out, kRowLength); }},
  };
  std::cout << "result" << std::endl;
  std::map<std::string, unsigned> checksums;
  std::string name;
  for (int launch_count = 0; std::cin >> name >> launch_count;) {
    if (!checksums.contains(name)) {
      CHECK(cudaMemset(out, 0, kCount * sizeof(float)));
      launches.at(name)();
      checksums[name] = compute_checksum(out);
    }
    const float seconds = measure_launch_seconds(launches.at(name), launch_count);
    std::cout << "result " << seconds << ' ' << checksums[name] << std::endl;
  }
}
