// The self-test's kernels. The unit "shared-memory" is tested by selftest_shared_memory, and so on. Each finishes
// within milliseconds, far below a display watchdog's limit.
#include "selftest/kernels/arithmetic.h"
#include "selftest/kernels/sweep.h"
#include "selftest/kernels/tensor.cuh"

namespace cuwarden::selftest {

extern __shared__ uint64_t shared_words[];

__device__ __forceinline__ void record_sm(uint32_t& sm_id) {
  if (threadIdx.x != 0) return;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm_id));
  __threadfence_system();  // so that the host can locate a hang
}

// `compute_digest` takes an opaque zero, on which its computation must depend.
template <class Function>
__device__ __forceinline__ void report_digest(const TestParameters& parameters, Function compute_digest) {
  BlockReport& report = parameters.reports[blockIdx.x];
  record_sm(report.first_sm);
  __syncthreads();
  uint64_t sum = 0;
#pragma unroll 1
  for (uint32_t repeat = 0; repeat < parameters.repeats; ++repeat) sum += compute_digest(repeat * parameters.zero);
  report.digests[threadIdx.x] = sum;
  __syncthreads();
  record_sm(report.last_sm);
}

#define UNIT_KERNEL(name) \
  extern "C" __global__ void __launch_bounds__(kThreads, 1) selftest_##name(const TestParameters parameters)

UNIT_KERNEL(integer) {
  report_digest(parameters,
                [&](uint32_t zero) { return compute_integer_digest({parameters.seed + zero, threadIdx.x}); });
}

UNIT_KERNEL(fp16) {
  report_digest(parameters, [&](uint32_t zero) { return compute_fp16_digest({parameters.seed + zero, threadIdx.x}); });
}

UNIT_KERNEL(fp32) {
  report_digest(parameters,
                [&](uint32_t zero) { return compute_real_digest<float>({parameters.seed + zero, threadIdx.x}); });
}

UNIT_KERNEL(fp64) {
  report_digest(parameters,
                [&](uint32_t zero) { return compute_real_digest<double>({parameters.seed + zero, threadIdx.x}); });
}

UNIT_KERNEL(registers) {
  report_digest(parameters,
                [&](uint32_t zero) { return compute_registers_digest({parameters.seed + zero, threadIdx.x}, zero); });
}

#define TEST_APPROXIMATION(name)                                     \
  do {                                                               \
    float y;                                                         \
    asm(name ".approx.f32 %0, %1;" : "=f"(y) : "f"(sample->x));      \
    digest.add_value(y);                                             \
    out_of_bounds += !(y >= sample->lowest && y <= sample->highest); \
    sample += kThreads;                                              \
  } while (false)

UNIT_KERNEL(special_functions) {
  report_digest(parameters, [&](uint32_t zero) {
    const Sample* sample = static_cast<const Sample*>(parameters.input) + threadIdx.x + zero;
    Digest digest;
    uint32_t out_of_bounds = 0;
#pragma unroll 1
    for (uint32_t step = 0; step < kSpecialSteps; ++step) {
      TEST_APPROXIMATION("rcp");
      TEST_APPROXIMATION("sqrt");
      TEST_APPROXIMATION("rsqrt");
      TEST_APPROXIMATION("sin");
      TEST_APPROXIMATION("cos");
      TEST_APPROXIMATION("lg2");
      TEST_APPROXIMATION("ex2");
      TEST_APPROXIMATION("tanh");
    }
    return (digest.value ^ digest.value >> 32) << 32 | out_of_bounds;
  });
}

// Each thread reads what a thread of another warp wrote, and shuffles it within its own warp.
UNIT_KERNEL(shared_memory) {
  report_digest(parameters, [&](uint32_t zero) {
    const uint32_t rows = parameters.shared_bytes / 8 / kThreads;
    Digest digest;
#pragma unroll 1
    for (uint32_t round = 0; round < 2; ++round) {
#pragma unroll 1
      for (uint32_t i = threadIdx.x; i < rows * kThreads; i += kThreads) {
        shared_words[i] = get_shared_word(parameters.seed + zero, i, round);
      }
      __syncthreads();
#pragma unroll 1
      for (uint32_t row = 0; row < rows; ++row) {
        digest.add_value(__shfl_xor_sync(~0U, shared_words[row * kThreads + kThreads - 1 - threadIdx.x], row % 32));
      }
      __syncthreads();
    }
    return digest.value;
  });
}

__device__ __forceinline__ void update_cells(AtomicCell* cells, Random random, Digest& digest) {
  cells[threadIdx.x] = {.product = 1};
  __syncthreads();
#pragma unroll 1
  for (uint32_t step = 0; step < kAtomicSteps; ++step) {
    const uint64_t value = random();
    const auto low = static_cast<uint32_t>(value);
    AtomicCell& cell = cells[(value >> 32) % kThreads];
    atomicAdd(reinterpret_cast<unsigned long long*>(&cell.sum), value);
    atomicXor(&cell.parity, low);
    atomicMax(&cell.maximum, low);
    atomicAdd(&cell.real, static_cast<float>(low % 4096));
    for (uint32_t observed = 1, assumed = 0; observed != assumed;) {
      assumed = observed;
      observed = atomicCAS(&cell.product, assumed, assumed * (low | 1));
    }
  }
  __syncthreads();
  add_cell(digest, cells[threadIdx.x]);
}

UNIT_KERNEL(atomics) {
  report_digest(parameters, [&](uint32_t zero) {
    const Random random(parameters.seed + zero, threadIdx.x);
    Digest digest;
    update_cells(reinterpret_cast<AtomicCell*>(shared_words), random, digest);
    update_cells(static_cast<AtomicCell*>(parameters.scratch) + blockIdx.x * kThreads, random, digest);
    return digest.value;
  });
}

#define MMA_UNIT_KERNEL(format)                                                                                        \
  UNIT_KERNEL(tensor_##format) {                                                                                       \
    const char* tiles = static_cast<const char*>(parameters.input);                                                    \
    report_digest(parameters,                                                                                          \
                  [&](uint32_t zero) { return compute_mma_digest<Format::format>(tiles + zero, parameters.passes); }); \
  }

#define WGMMA_UNIT_KERNEL(name, format)                                             \
  UNIT_KERNEL(name##_##format) {                                                    \
    const uint32_t tiles = stage_tiles(parameters.input, shared_words);             \
    report_digest(parameters, [&](uint32_t zero) {                                  \
      return compute_wgmma_digest<Format::format>(tiles + zero, parameters.passes); \
    });                                                                             \
  }

MMA_UNIT_KERNEL(fp16)
MMA_UNIT_KERNEL(int8)

#if __CUDA_ARCH__ >= 800
MMA_UNIT_KERNEL(bf16)
MMA_UNIT_KERNEL(tf32)
MMA_UNIT_KERNEL(fp64)
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
WGMMA_UNIT_KERNEL(tensor, e4m3)  // Hopper's mma would widen these to fp16
WGMMA_UNIT_KERNEL(tensor, e5m2)
WGMMA_UNIT_KERNEL(warpgroup, fp16)
WGMMA_UNIT_KERNEL(warpgroup, int8)
WGMMA_UNIT_KERNEL(warpgroup, bf16)
WGMMA_UNIT_KERNEL(warpgroup, tf32)
#elif __CUDA_ARCH__ >= 890
MMA_UNIT_KERNEL(e4m3)
MMA_UNIT_KERNEL(e5m2)
#endif

__device__ __forceinline__ void check_word(const Sweep& sweep, uint64_t offset, uint64_t found) {
  const uint64_t expected = sweep.checked_pattern.get_word(sweep.origin + offset);
  if (found != expected) sweep.log->add_mismatch({sweep.address + offset, expected, found});
}

extern "C" __global__ void __launch_bounds__(kThreads) selftest_sweep(const Sweep sweep) {
  constexpr int kPairs = Sweep::kBlockBytes / kThreads / 16;
  const uint64_t block = sweep.descending ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const auto get_offset = [&](int i) { return block * Sweep::kBlockBytes + (i * kThreads + threadIdx.x) * 16; };
  const auto get_pair = [&](int i) { return reinterpret_cast<ulonglong2*>(sweep.address + get_offset(i)); };
  if (sweep.checks) {
    ulonglong2 found[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) found[i] = __ldcg(get_pair(i));
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      check_word(sweep, get_offset(i), found[i].x);
      check_word(sweep, get_offset(i) + 8, found[i].y);
    }
  }
  if (sweep.writes) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const uint64_t address = sweep.address + get_offset(i);
      __stcg(get_pair(i), {sweep.written_pattern.get_word(address), sweep.written_pattern.get_word(address + 8)});
    }
  }
  if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(&sweep.log->block_count), 1);
}

}  // namespace cuwarden::selftest
