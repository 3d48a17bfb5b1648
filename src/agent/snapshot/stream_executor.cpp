#include "agent/snapshot/stream_executor.h"

#include "agent/runtime/api_lock.h"
#include "agent/runtime/fault_state.h"
#include "agent/snapshot/snapshot_error.h"
#include "agent/wait/polling.h"

namespace cuwarden::agent {
namespace {

// Requires the ExclusiveApiLock. Loading a module may wait for the whole context.
CUfunction load_checksum_kernel(const Context& context) {
  static auto& kernels = make_immortal<std::map<const Context*, CUfunction>>();
  CUfunction& kernel = kernels[&context];
  if (kernel != nullptr) return kernel;
  CUmodule module = nullptr;
  check_cuda_result(DRIVER(cuModuleLoadData)(&module, kChecksumPtx));
  check_cuda_result(DRIVER(cuModuleGetFunction)(&kernel, module, kChecksumKernel));
  return kernel;
}

}  // namespace

bool StreamExecutor::poll_until_ready(const std::function<CUresult()>& query, uint64_t timeout_ns) {
  const uint64_t start = read_monotonic_clock();
  CUresult state = CUDA_SUCCESS;
  poll_with_backoff([&] {
    // Waits that have a timeout must not add up to what --hang-timeout considers one blocked call.
    if (timeout_ns != kNoTimeout) call_.thread.slot->call_start_time = read_monotonic_clock();
    state = query();
    return state == CUDA_ERROR_NOT_READY && read_monotonic_clock() - start < timeout_ns && !is_fault_raised();
  });
  if (is_fault_raised()) wait_for_context_errors();  // until then queued work may still run, and needs its memory
  throw_if(is_fault_raised(), SkipReason::driver_error);
  if (state != CUDA_ERROR_NOT_READY) check_cuda_result(state);
  return state == CUDA_SUCCESS;
}

bool StreamExecutor::wait_for_all_contexts(uint64_t timeout_ns, void (*check_precondition)()) {
  const auto query_other_calls = [&] {
    const bool has_other_calls = ExclusiveApiLock::has_shared_holders();
    check_precondition();  // one of those calls may have invalidated it
    return has_other_calls ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
  };
  if (!poll_until_ready(query_other_calls, timeout_ns)) return false;
  throw_if(is_any_capture_open(), SkipReason::capture);
  return std::ranges::all_of(list_contexts(), [&](Context* other) {
    if (!other->usable) return true;
    const auto return_event = [&](CUevent event) { other->return_event(event); };
    const std::unique_ptr<CUevent_st, decltype(return_event)> event(other->take_event(), return_event);
    // Unlike a query of each stream, this covers those that were destroyed, and other threads' default ones.
    check_cuda_result(DRIVER(cuCtxRecordEvent)(other->handle, event.get()));
    return poll_until_ready([&] { return DRIVER(cuEventQuery)(event.get()); }, timeout_ns);
  });
}

bool StreamExecutor::wait_for_stream(uint64_t timeout_ns) {
  return poll_until_ready([&] { return DRIVER(cuStreamQuery)(stream_); }, timeout_ns);
}

void StreamExecutor::copy_on_device(uint64_t destination, uint64_t source, uint64_t bytes) const {
  check_cuda_result(DRIVER(cuMemcpyDtoDAsync)(destination, source, bytes, stream_));
}

void StreamExecutor::copy_to_device(uint64_t destination, std::span<const std::byte> bytes) const {
  check_cuda_result(DRIVER(cuMemcpyHtoDAsync)(destination, bytes.data(), bytes.size(), stream_));
}

void StreamExecutor::copy_to_host(std::span<std::byte> destination, uint64_t source) {
  check_cuda_result(DRIVER(cuMemcpyDtoHAsync)(destination.data(), source, destination.size(), stream_));
  wait_for_stream(kNoTimeout);
}

std::vector<ChunkChecksum> StreamExecutor::checksum_chunks(uint64_t chunks, uint32_t chunk_count, uint64_t results,
                                                           uint64_t ranges, uint32_t range_count) {
  std::vector<ChunkChecksum> found(chunk_count);
  CUfunction kernel = load_checksum_kernel(context);
  std::array<void*, 4> arguments{&chunks, &results, &ranges, &range_count};
  check_cuda_result(DRIVER(cuMemsetD8Async)(results, 0, chunk_count * sizeof(ChunkChecksum), stream_));
  check_cuda_result(
      DRIVER(cuLaunchKernel)(kernel, chunk_count, 1, 1, kChecksumThreads, 1, 1, 0, stream_, arguments.data(), nullptr));
  copy_to_host(std::as_writable_bytes(std::span(found)), results);
  return found;
}

}  // namespace cuwarden::agent
