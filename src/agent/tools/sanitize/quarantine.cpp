#include "agent/tools/sanitize/quarantine.h"

#include <unistd.h>

#include "agent/record/allocations.h"
#include "agent/runtime/allocator.h"
#include "agent/tools/sanitize/framework_pools.h"
#include "agent/tools/sanitize/pattern_fill.h"
#include "agent/tools/sanitize/sampler.h"
#include "agent/tools/sanitize/state.h"
#include "core/round_up.h"

namespace cuwarden::agent::sanitize {
namespace {

using trace::MemoryKind;

constexpr uint64_t kPageSize = 2 * trace::kMiB;
constexpr uint64_t kMinHeldSize = 32 * trace::kMiB;
constexpr uint64_t kHeldShareDivisor = 8;  // of the most memory that the program has had
constexpr size_t kMaxHeldCount = 1024;
constexpr int kMaxAttemptCount = 16;

struct HeldBlock {
  CUdeviceptr address;
  uint64_t size;
  const Context* context;  // the root
  // Set for a block from a pool. Work that precedes the program's free may still use such a block, so it is freed in
  // the order of this stream, before the stream is destroyed.
  const Stream* stream;
};

struct Quarantine {
  std::deque<HeldBlock> blocks;  // the oldest first
  uint64_t size = 0;
};

auto& quarantine = make_immortal<Quarantine>();

// What the allocation that this thread is about to record has beside its size.
struct PendingAllocation {
  Buffer buffer;
  FrameworkPool pool;
  CUstream stream = nullptr;
};
thread_local PendingAllocation pending_allocation, recorded_allocation;

uint64_t get_held_size_limit() {
  return std::max(kMinHeldSize, get_state().buffers.get_peak_size() / kHeldShareDivisor);
}

// The driver rounds a large allocation up to whole pages, so padding can cost one.
uint64_t choose_padding(const AllocationRequest& request) {
  const bool adds_page = request.size % kPageSize == 0 || request.size % kPageSize > kPageSize - kAllocationPadding;
  if (request.size == 0 || request.size > SIZE_MAX / 2) return 0;
  return adds_page && request.size < 4 * kPageSize ? 0 : kAllocationPadding;
}

// A pool cannot reuse a chunk for a large buffer while a small block in it is held.
bool is_pool_fragmented(CUdeviceptr address) {
  constexpr uint64_t kSlack = 64 * trace::kMiB;  // two of the driver's chunks
  const auto pool =
      reinterpret_cast<CUmemoryPool>(query_pointer_attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address));
  cuuint64_t reserved_size = 0, peak_size = 0;
  return pool != nullptr &&
         DRIVER(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved_size) == CUDA_SUCCESS &&
         DRIVER(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &peak_size) == CUDA_SUCCESS &&
         reserved_size > peak_size + peak_size / 4 + kSlack;
}

bool hold_block_if_freed(Call& call, const AllocationRequest& request, uint64_t size) {
  const Stream* stream =
      request.stream != nullptr ? find_stream(call.thread.streams, request.stream, call.thread.tid) : nullptr;
  // Any thread must be able to release the block.
  if (request.stream != nullptr && (stream == nullptr || !stream->is_reachable())) return false;
  const Context* context = stream != nullptr ? stream->context : call.get_context();
  const std::lock_guard lock(get_state().mutex);
  const bool has_capacity = quarantine.blocks.size() < kMaxHeldCount && quarantine.size + size <= get_held_size_limit();
  if (request.kind == MemoryKind::pinned || !has_capacity || context == nullptr ||
      !get_state().buffers.overlaps_freed_buffer(request.address, size) ||
      (stream != nullptr && is_pool_fragmented(request.address)))
    return false;
  quarantine.blocks.push_back({request.address, size, &context->get_root(), stream});
  quarantine.size += size;
  return true;
}

bool is_held(uint64_t address) {
  return std::ranges::any_of(quarantine.blocks,
                             [&](const HeldBlock& block) { return address - block.address < block.size; });
}

// Half of the limits stays available, so that the next freed buffer can be held.
bool has_excess_blocks() {
  return quarantine.blocks.size() > kMaxHeldCount / 2 || quarantine.size > get_held_size_limit() / 2;
}

// cuMemFree waits for the context, except for a pool's memory.
void free_block_synchronously(const HeldBlock& block) {
  const ScopedContext current(block.context->handle);
  if (block.stream != nullptr) DRIVER(cuCtxSynchronize)();
  DRIVER(cuMemFree)(block.address);
}

void free_held_block(const HeldBlock& block) {
  if (block.stream == nullptr) return free_block_synchronously(block);
  const auto lock = lock_handles();
  if (!block.stream->is_reachable()) return;
  const ScopedContext current(block.stream->context->handle);
  if (is_capturing(block.stream->handle)) return;  // the free would become a node of the program's graph
  DRIVER(cuMemFreeAsync)(block.address, block.stream->handle);
}

// Frees the blocks that `is_selected` accepts under the state's lock, from the oldest on.
bool release_blocks(const auto& is_selected, void (*free_block)(const HeldBlock&) = free_held_block) {
  std::vector<HeldBlock> released;
  std::unique_lock lock(get_state().mutex);
  for (auto block = quarantine.blocks.begin(); block != quarantine.blocks.end();) {
    if (!is_selected(*block)) {
      ++block;
      continue;
    }
    quarantine.size -= block->size;
    get_state().buffers.erase_freed_buffers(block->address, block->size);
    released.push_back(*block);
    block = quarantine.blocks.erase(block);
  }
  lock.unlock();
  const ScopedRelaxedCaptureMode relaxed;
  std::ranges::for_each(released, free_block);
  return !released.empty();
}

// With heterogeneous memory management, kernels can use whatever the host has mapped.
bool is_host_memory_accessible(uint64_t address) {
  CUdevice device = 0;
  if (DRIVER(cuCtxGetDevice)(&device) != CUDA_SUCCESS ||
      query_device_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, device) == 0)
    return false;
  return access(reinterpret_cast<const char*>(address), F_OK) == 0 || errno != EFAULT;
}

}  // namespace

CUresult allocate_padded_memory(Call& call, const AllocationRequest& request, const Allocate& next) {
  pending_allocation = {};
  if (request.stream != nullptr && is_capturing(request.stream)) {
    const CUresult result = next(request.size);
    pending_allocation.buffer.is_reused_silently = result == CUDA_SUCCESS;
    return result;
  }
  const FrameworkPool pool = prepare_framework_pool(call, request);
  const uint64_t padding = pool.kind == PoolKind::none ? choose_padding(request) : 0;
  CUresult result = next(request.size + padding);
  for (int attempt = 1; result == CUDA_SUCCESS && attempt < kMaxAttemptCount &&
                        hold_block_if_freed(call, request, request.size + padding);
       ++attempt)
    result = next(request.size + padding);
  if (result != CUDA_SUCCESS) return padding != 0 ? next(request.size) : result;
  // The rest of the last 256 bytes belongs to no other allocation.
  pending_allocation.buffer.padding = round_up(request.size + padding, kAllocationPadding) - request.size;
  pending_allocation.buffer.is_opaque_pool = pool.kind == PoolKind::opaque;
  pending_allocation.pool = pool;
  pending_allocation.stream = request.stream;
  return result;
}

void add_recorded_allocation(const trace::Allocation& allocation) {
  recorded_allocation = std::exchange(pending_allocation, {});
  recorded_allocation.buffer.allocation = allocation;
  if (get_process().settings.sanitize.uninit && is_tool_memory(allocation.address)) count_unfilled_buffer();
  const std::lock_guard lock(get_state().mutex);
  get_state().buffers.add_buffer(recorded_allocation.buffer);
}

// A tracked pool's tensors are filled one by one.
void fill_recorded_allocation(Call& call) {
  const auto [buffer, pool, handle] = std::exchange(recorded_allocation, {});
  const MemoryKind kind = buffer.allocation.kind;
  if (!get_process().settings.sanitize.uninit || (kind != MemoryKind::device && kind != MemoryKind::pool) ||
      buffer.allocation.allocated_time != call.time || buffer.allocation.size == 0 || pool.kind == PoolKind::tracked)
    return;
  Stream* stream = handle != nullptr ? find_stream(call.thread.streams, handle, call.thread.tid) : nullptr;
  Context* context = stream != nullptr ? stream->context : call.get_context();
  if (context == nullptr || buffer.is_reused_silently || !should_sample_allocation(buffer.allocation.size))
    return count_unfilled_buffer();
  fill_new_buffer(*context, stream, buffer.allocation.address, buffer.allocation.size,
                  kind == MemoryKind::device ? FillOrder::synchronous
                  : pool.is_framework_call   ? FillOrder::all_streams
                                             : FillOrder::own_stream);
}

std::optional<CUresult> prepare_free(Call& call, CUdeviceptr address, CUstream handle) {
  std::unique_lock lock(get_state().mutex);
  if (is_held(address)) return CUDA_ERROR_INVALID_VALUE;
  const Buffer* buffer = get_state().buffers.find_live_allocation(address);
  if (buffer == nullptr || !has_excess_blocks() || is_any_capture_open()) return std::nullopt;
  const trace::Allocation freed = buffer->allocation;
  lock.unlock();
  if (handle != nullptr) {
    if (const Stream* stream = find_stream(call.thread.streams, handle, call.thread.tid))
      release_blocks([&](const HeldBlock& block) { return block.stream == stream && has_excess_blocks(); });
  } else if (freed.kind != MemoryKind::pool && !is_tool_memory(address)) {
    // Only such a free waits, and only for its own GPU. Kernels on another may be waiting for this thread.
    release_blocks([&](const HeldBlock& block) { return block.context->id == freed.context && has_excess_blocks(); });
  }
  return std::nullopt;
}

bool release_held_blocks() {
  const bool has_capture = is_any_capture_open();
  return release_blocks([&](const HeldBlock& block) { return block.stream == nullptr || !has_capture; },
                        free_block_synchronously);
}

void release_stream_blocks(const Stream& stream) {
  release_blocks([&](const HeldBlock& block) { return block.stream == &stream; });
}

void release_pool_blocks(const Context& context) {
  release_blocks([&](const HeldBlock& block) { return block.stream != nullptr && block.context == &context; });
}

void drop_held_blocks(const Context& context) {
  const std::lock_guard lock(get_state().mutex);
  std::erase_if(quarantine.blocks, [&](const HeldBlock& block) {
    const bool is_dropped = block.context == &context || (block.stream != nullptr && block.stream->context == &context);
    if (is_dropped) quarantine.size -= block.size;
    return is_dropped;
  });
}

bool erase_buffer_if_reused(const Buffer& buffer, uint64_t address) {
  // --guard keeps freed buffers mapped, and records each reuse.
  if (buffer.allocation.kind == MemoryKind::tensor || is_held(address) || is_tool_memory(address) ||
      get_state().buffers.find_live_allocation(address) != nullptr)
    return false;
  const bool is_known_to_driver = query_pointer_attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE, address) != 0;
  if (!is_known_to_driver && get_counters().device_heap_processes == 0 && !is_host_memory_accessible(address))
    return false;
  get_state().buffers.erase_freed_buffers(address, 1);
  return true;
}

}  // namespace cuwarden::agent::sanitize
