"""A CuPy kernel for the faulty cases."""

import cupy

SOURCE = """
extern "C" __global__ void load_element(const float* in, float* out, long long index) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i == 777 ? index : 0];
}
"""
load_element = cupy.RawKernel(SOURCE, "load_element")
load_element.compile()
