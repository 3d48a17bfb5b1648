#include "program.h"

#include <cstring>
#include <numeric>

namespace cuwarden::differential {
namespace {

// step() runs for `nanoseconds`. Then it stores `value`, or what it loads from a nonzero `source`, at `destination`.
constexpr const char* kPtx = R"(
.version 7.0
.target sm_75
.address_size 64
.visible .entry step(.param .u64 destination, .param .u64 source, .param .u64 nanoseconds, .param .u32 value) {
  .reg .pred p;
  .reg .u32 v;
  .reg .u64 to, from, duration, end, time;
  ld.param.u64 to, [destination];
  ld.param.u64 from, [source];
  ld.param.u64 duration, [nanoseconds];
  ld.param.u32 v, [value];
  mov.u64 end, %globaltimer;
  add.u64 end, end, duration;
spin:
  mov.u64 time, %globaltimer;
  setp.lt.u64 p, time, end;
  @p bra spin;
  setp.ne.u64 p, from, 0;
  @p ld.global.u32 v, [from];
  st.global.u32 [to], v;
  ret;
})";

}  // namespace

void require_success(CUresult result, std::source_location caller) {
  if (result == CUDA_SUCCESS) return;
  std::printf("setup failed with error %d at %s:%u\n", result, caller.file_name(), caller.line());
  std::exit(2);
}

Program::Program() {
  require_success(cuInit(0));
  require_success(cuDevicePrimaryCtxRetain(&context, 0));
  require_success(cuCtxSetCurrent(context));
  CUmodule module = nullptr;
  require_success(cuModuleLoadData(&module, kPtx));
  require_success(cuModuleGetFunction(&kernel, module, "step"));
  require_success(cuMemHostAlloc(reinterpret_cast<void**>(&words), sizeof *words, 0));
  std::memset(static_cast<void*>(words), 0, sizeof *words);
  std::vector<uint32_t> values(kMaxPosition);
  std::iota(values.begin(), values.end(), 0);
  require_success(cuMemAlloc(&positions, kMaxPosition * sizeof(uint32_t)));
  require_success(cuMemcpyHtoD(positions, values.data(), kMaxPosition * sizeof(uint32_t)));
  require_success(cuMemAlloc(&scratch, sizeof(uint32_t)));
  streams.fill(CU_STREAM_PER_THREAD);
  streams[0] = CU_STREAM_LEGACY;
  for (size_t index = 1 + kThreadCount; index < kStreamCount; ++index) {
    require_success(cuStreamCreate(&streams[index], index < kBlockingStreamEnd ? 0 : CU_STREAM_NON_BLOCKING));
  }
  require_success(cuStreamCreate(&capture_stream, CU_STREAM_NON_BLOCKING));
  for (Event& event : events) require_success(cuEventCreate(&event.handle, 0));
  require_success(cuCtxSynchronize());
  checker.emplace(*words);
}

}  // namespace cuwarden::differential
