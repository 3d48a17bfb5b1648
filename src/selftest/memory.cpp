#include "selftest/memory.h"

#include <algorithm>
#include <format>

namespace cuwarden::selftest {
namespace {

constexpr uint64_t kPageBytes = 2 << 20;
constexpr uint64_t kCopyBytes = 2 * kPageBytes;
constexpr uint64_t kMaxSampleBytes = uint64_t{1} << 30;
constexpr uint64_t kMaxRangeBytes = uint64_t{8} << 30;  // one launch: 0.2 s on the slowest GPU
constexpr uint64_t kDriverReserveBytes = 32 << 20;

// Each word's address, then constants in which every pair of bits in a byte differs at least once.
constexpr std::array<Pattern, 5> kFixedPatterns = {
    {{1, 0}, {0, 0}, {0, 0x5555555555555555}, {0, 0x3333333333333333}, {0, 0x0f0f0f0f0f0f0f0f}}};

std::vector<AddressRange> allocate_ranges(uint64_t bytes) {
  std::vector<AddressRange> memory;
  for (uint64_t size = kMaxRangeBytes; (size = std::min(size, bytes) / kPageBytes * kPageBytes) > 0;) {
    CUdeviceptr address = 0;
    const CUresult status = CU_TRY(cuMemAlloc, &address, size);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) {
      size /= 2;
      continue;
    }
    require_success(status, "cuMemAlloc");
    memory.push_back({address, size});
    bytes -= size;
  }
  if (memory.empty()) throw std::runtime_error("too little of the GPU's memory is free");
  return memory;
}

}  // namespace

MemoryTests::MemoryTests(TestContext& context)
    : context_(context), kernel_(context.device.find_kernel("sweep")), log_(allocate_device_memory(sizeof(SweepLog))) {}

Pattern MemoryTests::generate_pattern() { return {context_.generate_seed() | 3, context_.generate_seed()}; }

bool MemoryTests::run_sweep(std::string_view unit, Sweep sweep, uint64_t bytes, std::span<const AddressRange> memory) {
  SweepLog log{};
  const uint64_t block_count = bytes / Sweep::kBlockBytes;
  sweep.log = reinterpret_cast<SweepLog*>(log_);
  CU_CALL(cuMemcpyHtoD, log_, &log, sizeof log);
  launch_kernel(kernel_, block_count, 0, sweep);
  Device::wait_for_stream();
  CU_CALL(cuMemcpyDtoH, &log, log_, sizeof log);
  if (log.block_count != block_count)
    throw Fault(std::format("the GPU ran {} blocks instead of {}", log.block_count, block_count));
  context_.add_failures(validate_sweep(unit, sweep, log, memory));
  return log.mismatch_count == 0;
}

void MemoryTests::fill_buffer(std::string_view unit, CUdeviceptr address, Pattern pattern) {
  context_.report_progress(unit);
  run_sweep(unit, {.address = address, .written_pattern = pattern, .writes = true}, kCopyBytes);
}

bool MemoryTests::verify_copy(std::string_view unit, CUdeviceptr address, CUdeviceptr origin, Pattern pattern) {
  context_.result.coverage.units.emplace_back(unit);
  return run_sweep(unit, {.address = address, .origin = origin, .checked_pattern = pattern, .checks = true},
                   kCopyBytes);
}

// The CPU generates one copy's data and checks another's, which also verifies that both compute the same patterns.
void MemoryTests::test_copies() {
  const std::span<uint64_t> host = allocate_pinned_memory<uint64_t>(kCopyBytes / 8);
  const CUdeviceptr first = allocate_device_memory(2 * kCopyBytes);
  const CUdeviceptr second = first + kCopyBytes;

  context_.report_progress("copy-to-gpu");
  Pattern pattern = generate_pattern();
  for (size_t i = 0; i < host.size(); ++i) host[i] = pattern.get_word(first + 8 * i);
  CU_CALL(cuMemcpyHtoD, first, host.data(), kCopyBytes);
  verify_copy("copy-to-gpu", first, first, pattern);

  fill_buffer("copy-within-gpu", first, pattern = generate_pattern());
  CU_CALL(cuMemcpyDtoD, second, first, kCopyBytes);
  verify_copy("copy-within-gpu", second, first, pattern);

  fill_buffer("copy-from-gpu", first, pattern = generate_pattern());
  CU_CALL(cuMemcpyDtoH, host.data(), first, kCopyBytes);
  SweepLog log{};
  for (size_t i = 0; i < host.size(); ++i) {
    const WordMismatch mismatch{first + 8 * i, pattern.get_word(first + 8 * i), host[i]};
    if (mismatch.found != mismatch.expected) log.add_mismatch(mismatch);
  }
  context_.result.coverage.units.emplace_back("copy-from-gpu");
  context_.add_failures(validate_sweep("copy-from-gpu", {}, log, {}));
}

void MemoryTests::test_peer(std::string_view peer_uuid) {
  context_.report_progress("peer-copy");
  int can_access_peer = 0;
  CU_CALL(cuDeviceCanAccessPeer, &can_access_peer, 0, 1);
  if (can_access_peer == 0) return;
  CUcontext own_context = context_.device.context;
  CUcontext peer_context = activate_primary_context(1);
  const CUdeviceptr peer_buffer = allocate_device_memory(kCopyBytes);
  CU_CALL(cuCtxEnablePeerAccess, own_context, 0);
  CU_CALL(cuCtxSetCurrent, own_context);
  CU_CALL(cuCtxEnablePeerAccess, peer_context, 0);
  const CUdeviceptr sent = allocate_device_memory(2 * kCopyBytes);
  const CUdeviceptr returned = sent + kCopyBytes;

  const Pattern pattern = generate_pattern();
  fill_buffer("peer-copy", sent, pattern);
  CU_CALL(cuMemcpyPeer, peer_buffer, peer_context, sent, own_context, kCopyBytes);
  CU_CALL(cuMemcpyPeer, returned, own_context, peer_buffer, peer_context, kCopyBytes);
  verify_copy("peer-copy", returned, sent, pattern);
  for (Failure& failure : context_.result.failures) failure.summary += std::format(", via {}", peer_uuid);
  context_.result.coverage.peer_count = 1;
}

// Each pattern is followed by its inverse, which is written as the first is checked: moving inversions, up then down.
void MemoryTests::test_memory() {
  context_.report_progress("memory");
  context_.device.is_shared |= is_gpu_shared();  // another job may have started during the burn-in
  const uint64_t free = get_free_memory();
  uint64_t requested_bytes = std::min(free / 32, kMaxSampleBytes);
  std::vector<Pattern> patterns = {generate_pattern()};  // first, since it distinguishes aliasing from a bit flip
  if (context_.options.level != Level::quick) {
    requested_bytes = context_.device.is_shared ? free / 2 : free - std::min(free / 2, kDriverReserveBytes);
    if (context_.device.is_shared) {
      context_.result.notes.emplace_back("the GPU is shared, so only half of its free memory was tested");
    }
    patterns.insert(patterns.end(), kFixedPatterns.begin(), kFixedPatterns.end());
    patterns.push_back(generate_pattern());
  }
  std::vector<AddressRange> memory = allocate_ranges(std::max(requested_bytes, std::min(kPageBytes, free / 2)));
  Coverage& coverage = context_.result.coverage;
  for (const AddressRange& range : memory) coverage.memory_bytes += range.size;

  const size_t pattern_count = 2 * patterns.size();
  const auto start_time = std::chrono::steady_clock::now();
  Sweep sweep{};
  for (size_t pass = 0; pass <= pattern_count; ++pass) {
    sweep = {.checked_pattern = sweep.written_pattern,
             .checks = pass > 0,
             .writes = pass < pattern_count,
             .descending = pass % 2 == 1};
    if (sweep.writes) sweep.written_pattern = {patterns[pass / 2].multiplier, patterns[pass / 2].mask ^ (0 - pass % 2)};
    for (const AddressRange& range : memory) {
      context_.report_progress("memory", static_cast<double>(pass) / static_cast<double>(pattern_count + 1));
      sweep.address = sweep.origin = range.address;
      if (!run_sweep("memory", sweep, range.size, memory)) return;
    }
    coverage.memory_patterns = pass;
    std::ranges::reverse(memory);
  }
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_time).count();
  context_.result.measured.memory_seconds = seconds;
  context_.result.measured.memory_bytes_per_second =
      static_cast<double>(2 * pattern_count * coverage.memory_bytes) / seconds;
}

}  // namespace cuwarden::selftest
