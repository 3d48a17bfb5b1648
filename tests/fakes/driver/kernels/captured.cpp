// The kernels of tests/fixtures/dumps/faults.cu. Each faults with the dump recorded from the real kernel.
#include <algorithm>
#include <cstdio>

#include "fakes/driver/kernel.h"

namespace cuwarden::fake {
namespace {

constexpr long long kFarIndex = 1LL << 30;

void run_fill(const Launch& launch, float* out, int n) {
  if (!launch.can_access(out, n * sizeof *out)) throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "fenced_write", true};
  std::fill_n(out, n, 1.0F);
}

void run_store_at(const Launch& launch, float* out, long long index, int /*faulting_thread*/) {
  if (!launch.can_access(out + index, sizeof *out)) {
    throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, index >= kFarIndex ? "far_write" : "fenced_write", true};
  }
  out[index] = 2.0F;
}

void run_load_at(const Launch& launch, const float* in, float* out, long long index, int /*faulting_thread*/) {
  if (!launch.can_access(in + index, sizeof *in) || !launch.can_access(out, sizeof *out)) {
    throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, index >= kFarIndex ? "far_read" : "fenced_read"};
  }
  *out = in[index];
}

void run_chase(const Launch& /*launch*/, void* /*table*/, void* /*out*/, int /*faulting_thread*/) {
  throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "chase"};
}

void run_misaligned(const Launch& /*launch*/, char* /*bytes*/, int /*faulting_thread*/) {
  throw Fault{CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"};
}

void run_shared_overflow(const Launch& /*launch*/, float* /*out*/, int /*index*/, int /*faulting_thread*/) {
  throw Fault{CUDA_ERROR_ILLEGAL_ADDRESS, "shared"};
}

void run_failed_assert(const Launch& /*launch*/, int /*faulting_thread*/) {
  std::fputs(
      "faults.cu:38: void failed_assert(int): block: [6,0,0], thread: [9,0,0] "
      "Assertion `blockIdx.x * blockDim.x + threadIdx.x != culprit` failed.\n",
      stderr);
  throw Fault{CUDA_ERROR_ASSERT, "assert"};
}

void wait_for_flag(const Launch& launch, const volatile int* flag, unsigned long long limit_ns) {
  constexpr std::chrono::nanoseconds kStep = std::chrono::milliseconds(10);
  const auto steps = std::min(limit_ns / kStep.count(), 1500ULL);
  for (auto step = 0ULL; step < steps && launch.run_for(kStep) && *flag == 0;) ++step;
}

const Kernel kKernels[] = {
    {"_Z4fillPfi", run_fill},
    {"_Z8store_atPfxi", run_store_at},
    {"_Z7load_atPKfPfxi", run_load_at},
    {"_Z5chasePKPKxPxi", run_chase},
    {"_Z10misalignedPci", run_misaligned},
    {"_Z15shared_overflowPfii", run_shared_overflow},
    {"_Z13failed_asserti", run_failed_assert},
    {"_Z13wait_for_flagPViy", wait_for_flag},
};

}  // namespace
}  // namespace cuwarden::fake
