#include "agent/tools/sanitize/probe_memory.h"

#include <bit>

#include "core/round_up.h"

namespace cuwarden::agent::sanitize {
namespace {

// The probes do not carry into an address's upper half, so each array is aligned to its size.
constexpr size_t kCounterChunkSize = 2 * trace::kMiB;
constexpr size_t kTableChunkSize = 4 * trace::kMiB;
constexpr size_t kMaxTableChunkCount = 64;
constexpr size_t kRecordBytes = code::kProbeRecordCount * sizeof(code::ProbeRecord);
constexpr uint64_t kMinDeviceTableThreadCount = 1 << 17;
constexpr uint64_t kTransferTimeout = 200 * kMillisecond;

uint64_t allocate_pinned_memory(size_t size) {
  void* memory = nullptr;
  return DRIVER(cuMemHostAlloc)(&memory, size, CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE) == CUDA_SUCCESS
             ? to_address(memory)
             : 0;
}

}  // namespace

CUresult poll_agent_stream(const Context& context, uint64_t timeout_ns) {
  const uint64_t deadline = read_monotonic_clock() + timeout_ns;
  CUresult result = CUDA_SUCCESS;
  while ((result = DRIVER(cuStreamQuery)(context.agent_stream)) == CUDA_ERROR_NOT_READY &&
         read_monotonic_clock() < deadline)
    continue;
  return result;
}

struct ProbeMemory::Shared {
  std::array<code::ProbeRecord, code::kProbeRecordCount> records;
  alignas(32) std::array<code::Bounds, 2> empty_table;
  uint32_t counter_copy;
};

std::unique_ptr<ProbeMemory> ProbeMemory::create_for_context(Context& context) {
  const ScopedContext current(context.handle);
  const ScopedRelaxedCaptureMode relaxed;
  const uint64_t address = allocate_pinned_memory(sizeof(Shared) + kRecordBytes);
  if (address == 0) return nullptr;
  Shared& shared = *new (reinterpret_cast<void*>(round_up(address, kRecordBytes))) Shared{};
  shared.empty_table = {
      {{code::make_table_descriptor(to_address(shared.empty_table.data()), 2), code::kMinValidAddress},
       {code::kMaxValidAddress, 0}}};
  std::unique_ptr<ProbeMemory> memory(new ProbeMemory(context, shared));
  memory->record_counter_ = memory->allocate_counters(1);
  return memory->record_counter_ != 0 ? std::move(memory) : nullptr;
}

void ProbeMemory::describe_records(code::ProbeParameters& parameters) const {
  parameters.record_counter = record_counter_;
  parameters.records = to_address(shared_.records.data());
}

bool ProbeMemory::wait_for_agent_stream() { return poll_agent_stream(context_, kTransferTimeout) == CUDA_SUCCESS; }

uint64_t ProbeMemory::allocate_counters(size_t count) {
  const size_t size = count * sizeof(uint32_t);
  if (next_counter_ == 0 || size > counters_end_ - next_counter_) {
    const ScopedContext current(context_.handle);
    const ScopedRelaxedCaptureMode relaxed;
    CUdeviceptr chunk = 0;
    if (DRIVER(cuMemAlloc)(&chunk, kCounterChunkSize) != CUDA_SUCCESS ||
        DRIVER(cuMemsetD8Async)(chunk, 0, kCounterChunkSize, context_.agent_stream) != CUDA_SUCCESS ||
        DRIVER(cuStreamSynchronize)(context_.agent_stream) != CUDA_SUCCESS) {
      return 0;
    }
    next_counter_ = chunk;
    counters_end_ = chunk + kCounterChunkSize;
  }
  return std::exchange(next_counter_, next_counter_ + size);
}

std::optional<uint32_t> ProbeMemory::read_counter(uint64_t address) {
  const ScopedContext current(context_.handle);
  const ScopedRelaxedCaptureMode relaxed;
  const bool is_read = DRIVER(cuMemcpyDtoHAsync)(&shared_.counter_copy, address, sizeof(uint32_t),
                                                 context_.agent_stream) == CUDA_SUCCESS &&
                       wait_for_agent_stream();
  return is_read ? std::optional(shared_.counter_copy) : std::nullopt;
}

void ProbeMemory::reset_counter(uint64_t address) {
  const ScopedContext current(context_.handle);
  const ScopedRelaxedCaptureMode relaxed;
  if (DRIVER(cuMemsetD32Async)(address, 0, 1, context_.agent_stream) == CUDA_SUCCESS) wait_for_agent_stream();
}

// A stamp from a later lap of the ring counts too.
bool ProbeMemory::has_record() const {
  const uint32_t stamp =
      std::atomic_ref(shared_.records[taken_count_ % code::kProbeRecordCount].stamp).load(std::memory_order_acquire);
  return static_cast<int32_t>(stamp - taken_count_) > 0;
}

code::ProbeRecord ProbeMemory::take_record() { return shared_.records[taken_count_++ % code::kProbeRecordCount]; }

ProbeMemory::Table ProbeMemory::get_empty_table() const {
  return {to_address(shared_.empty_table.data()), shared_.empty_table.data()};
}

code::Bounds* ProbeMemory::allocate_table(size_t entry_count) {
  const size_t size = entry_count * sizeof(code::Bounds);
  if (chunks_.empty() || round_up(chunks_.back().next, size) + size > chunks_.back().end) {
    const auto is_finished = [](const TableUse& use) {
      return use.stream->get_id() != use.stream_id || use.stream->slot->completed >= use.sequence;
    };
    const auto unused = std::ranges::find_if(
        chunks_, [&](const TableChunk& chunk) { return std::ranges::all_of(chunk.uses, is_finished); });
    uint64_t begin = 0, device_begin = 0;
    if (unused != chunks_.end()) {
      begin = unused->begin, device_begin = unused->device_begin;
      chunks_.erase(unused);
    } else if (chunks_.size() < kMaxTableChunkCount) {
      const ScopedContext current(context_.handle);
      const ScopedRelaxedCaptureMode relaxed;
      begin = allocate_pinned_memory(kTableChunkSize);
    }
    if (begin == 0) return nullptr;
    chunks_.push_back({begin, begin, begin + kTableChunkSize, device_begin});
    tables_ = {};
  }
  const uint64_t table = round_up(chunks_.back().next, size);
  chunks_.back().next = table + size;
  return reinterpret_cast<code::Bounds*>(table);
}

// The descriptor takes the place of the first entry's `begin`.
std::optional<ProbeMemory::Table> ProbeMemory::build_table(const BufferMap& buffers, bool is_in_device_memory) {
  const std::span<const code::Bounds> ranges = buffers.get_poisoned_ranges();
  const size_t count = std::bit_ceil(ranges.size() + 2);
  code::Bounds* entries = allocate_table(count);
  if (entries == nullptr) return std::nullopt;
  Table table{to_address(entries), entries};
  TableChunk& chunk = chunks_.back();
  if (is_in_device_memory && chunk.device_begin == 0) {
    const ScopedContext current(context_.handle);
    const ScopedRelaxedCaptureMode relaxed;
    if (CUdeviceptr mirror = 0; DRIVER(cuMemAlloc)(&mirror, kTableChunkSize) == CUDA_SUCCESS)
      chunk.device_begin = mirror;
  }
  const uint64_t copy = chunk.device_begin + (table.address - chunk.begin), size = count * sizeof(code::Bounds);
  if (is_in_device_memory && chunk.device_begin != 0 && copy >> 32 == (copy + size) >> 32)
    table = {copy, entries, size};
  entries[0] = {code::make_table_descriptor(table.address, count), code::kMinValidAddress};
  std::fill(std::ranges::copy(ranges, entries + 1).out, entries + count, code::Bounds{code::kMaxValidAddress, 0});
  return table;
}

std::optional<ProbeMemory::Table> ProbeMemory::publish_table(const BufferMap& buffers, const Stream* stream,
                                                             uint64_t sequence, uint64_t thread_count) {
  if (stream == nullptr) return std::nullopt;
  if (std::exchange(table_version_, buffers.get_version()) != buffers.get_version()) tables_ = {};
  const bool is_in_device_memory = thread_count >= kMinDeviceTableThreadCount;
  std::optional<Table>& table = tables_[is_in_device_memory];
  if (!table) table = build_table(buffers, is_in_device_memory);
  if (!table) return std::nullopt;
  std::vector<TableUse>& uses = chunks_.back().uses;
  std::erase_if(uses, [&](const TableUse& use) { return use.stream == stream; });
  uses.push_back({stream, stream->get_id(), sequence});
  return table;
}

uint64_t ProbeMemory::allocate_descriptor() {
  if (free_descriptors_.empty()) {
    const uint64_t words = allocate_counters(3);
    if (words == 0) return 0;
    free_descriptors_.push_back(round_up(words, sizeof(uint64_t)));
  }
  const ScopedContext current(context_.handle);
  const ScopedRelaxedCaptureMode relaxed;
  const uint64_t descriptor = free_descriptors_.back();
  if (DRIVER(cuMemcpyHtoDAsync)(descriptor, shared_.empty_table.data(), sizeof descriptor, context_.agent_stream) !=
          CUDA_SUCCESS ||
      !wait_for_agent_stream())
    return 0;
  free_descriptors_.pop_back();
  return descriptor;
}

}  // namespace cuwarden::agent::sanitize
