// Blurs a stack of images from plane to plane, coarser at each level. It has one bug, which shows at the last level.
#include <cstdio>
#include <utility>
#include <vector>

__global__ void blur(const float* in, float* out, unsigned plane_size, unsigned plane, unsigned reach) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= plane_size) return;
  float sum = in[plane * plane_size + i];
  sum += in[(plane + reach) * plane_size + i];
  sum += in[(plane - reach) * plane_size + i];
  out[plane * plane_size + i] = sum / 3;
}

constexpr unsigned kPlaneSize = 32 * 32;
constexpr unsigned kPlanes = 64;
constexpr unsigned kBorder = 4;

void step(const float* in, float* out, unsigned reach) {
  for (unsigned plane = kBorder; plane < kPlanes - kBorder; ++plane) {
    blur<<<kPlaneSize / 128, 128>>>(in, out, kPlaneSize, plane, reach);
  }
}

int main() {
  std::vector<float> volume(kPlanes * kPlaneSize, 1);
  const size_t bytes = volume.size() * sizeof(float);
  float *in, *out;
  cudaMalloc(&in, bytes);
  cudaMalloc(&out, bytes);
  cudaMemcpy(in, volume.data(), bytes, cudaMemcpyHostToDevice);
  cudaMemcpy(out, in, bytes, cudaMemcpyDeviceToDevice);

  for (unsigned reach = 1; reach <= 8; reach *= 2) {
    for (int pass = 0; pass < 10; ++pass) {
      step(in, out, reach);
      std::swap(in, out);
    }
  }

  const cudaError_t error = cudaMemcpy(volume.data(), in, bytes, cudaMemcpyDeviceToHost);
  if (error != cudaSuccess) {
    std::fprintf(stderr, "cudaMemcpy failed: %s\n", cudaGetErrorString(error));
    return 1;
  }
  std::printf("the centre is %g\n", volume[volume.size() / 2]);
}
