// Multiplies two tiles on the tensor cores. mma and wgmma give a thread the same sums: rows r and r + 8, where r = 16 *
// warp + lane / 4, at columns 8 * j + 2 * (lane % 4) and the next.
#pragma once

#include <type_traits>

#include "selftest/kernels/test_parameters.h"

namespace cuwarden::selftest {

template <Format F>
using Sum = std::conditional_t<F == Format::fp64, double, std::conditional_t<F == Format::int8, int32_t, float>>;

constexpr int kGroups = kTile / 8;
constexpr int kStepBytes = 32;  // of a line, for one instruction in any format

template <class T>
__device__ __forceinline__ uint64_t compute_sums_digest(const T (&sums)[kGroups][4]) {
  Digest digest;
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i) digest.add_value(sums[i / 4][i % 4] + T{0});  // adding 0 turns -0 into +0
  return digest.value;
}

#define OPERANDS_4(constraint, d) constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])
#define MMA(name, constraint)                                                                    \
  asm volatile("mma.sync.aligned." name " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : OPERANDS_4(constraint, d)                                                       \
               : "r"(top.x), "r"(bottom.x), "r"(top.y), "r"(bottom.y), "r"(b.x), "r"(b.y))

__device__ __forceinline__ void issue_mma_8x8(double* d, uint2 a, uint2 b) {
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
               : "+d"(d[0]), "+d"(d[1])
               : "d"(cast_bits<double>(a)), "d"(cast_bits<double>(b)));
}

__device__ __forceinline__ void issue_mma_8x8(int32_t* d, uint32_t a, uint32_t b) {
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
               : "+r"(d[0]), "+r"(d[1])
               : "r"(a), "r"(b));
}

__device__ __forceinline__ void issue_mma_16x8(float* d, uint32_t top, uint32_t bottom, uint32_t b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : OPERANDS_4("+f", d)
               : "r"(top), "r"(bottom), "r"(b));
}

// A thread supplies 8 adjacent bytes of each line. That reorders the terms of a sum, identically for A and B.
template <Format F>
__device__ __forceinline__ void issue_mma(Sum<F> (&d)[4], uint2 top, uint2 bottom, uint2 b) {
  constexpr bool kTuring = __CUDA_ARCH__ < 800;
  if constexpr (F == Format::fp16 && kTuring) {
    issue_mma_16x8(d, top.x, bottom.x, b.x);
    issue_mma_16x8(d, top.y, bottom.y, b.y);
  } else if constexpr (F == Format::int8 && kTuring) {
    issue_mma_8x8(d, top.x, b.x);
    issue_mma_8x8(d + 2, bottom.x, b.x);
    issue_mma_8x8(d, top.y, b.y);
    issue_mma_8x8(d + 2, bottom.y, b.y);
  } else if constexpr (F == Format::fp64) {
    issue_mma_8x8(d, top, b);
    issue_mma_8x8(d + 2, bottom, b);
  } else if constexpr (F == Format::fp16) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (F == Format::bf16) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (F == Format::tf32) {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (F == Format::int8) {
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  } else if constexpr (F == Format::e4m3) {
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else {
    MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
  }
}

// The operands stay in registers across the passes, so that memory does not limit the tensor cores.
template <Format F>
__device__ __forceinline__ uint64_t compute_mma_digest(const char* tiles, uint32_t passes) {
  const char* thread_input = tiles + threadIdx.x % 32 / 4 * kLineBytes + threadIdx.x % 4 * 8;
  const uint32_t row = threadIdx.x / 32 * 16;
  Sum<F> sums[kGroups][4] = {};
#pragma unroll 1
  for (int offset = 0; offset < kLineBytes; offset += kStepBytes) {
    const auto load_line = [&](uint32_t line) {
      return __ldg(reinterpret_cast<const uint2*>(thread_input + line * kLineBytes + offset));
    };
    const uint2 top = load_line(row);
    const uint2 bottom = load_line(row + 8);
    uint2 b[kGroups];
#pragma unroll
    for (int j = 0; j < kGroups; ++j) b[j] = load_line(kTile + 8 * j);
#pragma unroll 1
    for (uint32_t pass = 0; pass < passes; ++pass) {
#pragma unroll
      for (int j = 0; j < kGroups; ++j) issue_mma<F>(sums[j], top, bottom, b[j]);
    }
  }
  return compute_sums_digest(sums);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define OPERANDS_16(constraint, j)                                                                  \
  OPERANDS_4(constraint, d[j]), OPERANDS_4(constraint, d[j + 1]), OPERANDS_4(constraint, d[j + 2]), \
      OPERANDS_4(constraint, d[j + 3])
#define OPERANDS_64(constraint) \
  OPERANDS_16(constraint, 0), OPERANDS_16(constraint, 4), OPERANDS_16(constraint, 8), OPERANDS_16(constraint, 12)
#define WGMMA(name, constraint, options)                                                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128" name                                                         \
               " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"          \
               "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,"          \
               "%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, %64, %65, 1" options ";" \
               : OPERANDS_64(constraint)                                                                           \
               : "l"(a), "l"(b))

template <Format F>
__device__ __forceinline__ void issue_wgmma(Sum<F> (&d)[kGroups][4], uint64_t a, uint64_t b) {
  if constexpr (F == Format::fp16) WGMMA("k16.f32.f16.f16", "+f", ", 1, 1, 0, 0");
  if constexpr (F == Format::bf16) WGMMA("k16.f32.bf16.bf16", "+f", ", 1, 1, 0, 0");
  if constexpr (F == Format::tf32) WGMMA("k8.f32.tf32.tf32", "+f", ", 1, 1");
  if constexpr (F == Format::int8) WGMMA("k32.s32.s8.s8", "+r", "");
  if constexpr (F == Format::e4m3) WGMMA("k32.f32.e4m3.e4m3", "+f", ", 1, 1");
  if constexpr (F == Format::e5m2) WGMMA("k32.f32.e5m2.e5m2", "+f", ", 1, 1");
}

// Compiler barrier: prevents accesses to the accumulators from moving across it while the tensor cores use them.
__device__ __forceinline__ void fence_accumulators(float (&d)[kGroups][4]) {
  asm volatile("" : OPERANDS_64("+f")::"memory");
}
__device__ __forceinline__ void fence_accumulators(int32_t (&d)[kGroups][4]) {
  asm volatile("" : OPERANDS_64("+r")::"memory");
}

// Copies the tiles to shared memory with the 128-byte swizzle, and returns their address there.
__device__ __forceinline__ uint32_t stage_tiles(const void* tiles, void* shared) {
  const auto start = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  const uint32_t padding = -start % 1024;
  auto* staged = reinterpret_cast<uint4*>(static_cast<char*>(shared) + padding);
  for (uint32_t i = threadIdx.x; i < 2 * kTile * kLineBytes / 16; i += kThreads) {
    staged[i ^ (i / 8 % 8)] = static_cast<const uint4*>(tiles)[i];
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  return start + padding;
}

// Swizzled by 128 bytes, with 1024 bytes from one group of eight lines to the next.
__device__ __forceinline__ uint64_t make_matrix_descriptor(uint32_t address) {
  return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | uint64_t{1} << 16 | (address & 0x3ffff) / 16;
}

template <Format F>
__device__ __forceinline__ uint64_t compute_wgmma_digest(uint32_t tiles, uint32_t passes) {
  const uint32_t warpgroup = __shfl_sync(~0U, threadIdx.x / 128, 0);  // proves to the compiler that it is uniform
  const uint64_t a = make_matrix_descriptor(tiles + warpgroup * 64 * kLineBytes);
  const uint64_t b = make_matrix_descriptor(tiles + kTile * kLineBytes);
  Sum<F> sums[kGroups][4] = {};
  fence_accumulators(sums);
#pragma unroll 1
  for (uint32_t pass = 0; pass < passes; ++pass) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int offset = 0; offset < kLineBytes; offset += kStepBytes)
      issue_wgmma<F>(sums, a + offset / 16, b + offset / 16);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  fence_accumulators(sums);
  return compute_sums_digest(sums);
}

#endif

}  // namespace cuwarden::selftest
