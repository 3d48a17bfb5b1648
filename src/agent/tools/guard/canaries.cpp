#include "agent/tools/guard/canaries.h"

#include <cstring>

#include "agent/runtime/clock.h"
#include "agent/runtime/fault_state.h"
#include "core/address_range.h"

namespace cuwarden::agent::guard {
namespace {

constexpr std::byte kPattern{0xa5};
constexpr uint64_t kMaxCanaryBytes = 32 << 10;
constexpr uint64_t kMaxCopiedGap = 16 << 10;
constexpr size_t kCopiesInBatch = 128;
// The agent's stream may share a hardware queue with work that waits for this thread.
constexpr uint64_t kCopyTimeout = 200 * kMillisecond;

std::array<AddressInterval, 2> get_canary_ranges(const Slot& slot) {
  return {{{std::max(slot.begin, slot.used_begin - kMaxCanaryBytes), slot.used_begin},
           {slot.used_end, std::min(slot.end, slot.used_end + kMaxCanaryBytes)}}};
}

// Returns the parts that were never written. The rest may hold corruption that has not been detected yet.
std::array<AddressInterval, 2> extend_canaries(Slot& slot) {
  auto [front, back] = get_canary_ranges(slot);
  if (slot.canary_end != 0) {
    front.end = std::min(front.end, slot.canary_begin);
    back.begin = std::max(back.begin, slot.canary_end);
  }
  slot.canary_begin = front.begin;
  slot.canary_end = back.end;
  return {front, back};
}

// Every operation up to this one has finished.
uint64_t get_finished_sequence(Context& context) {
  uint64_t latest = 0;
  uint64_t oldest_unfinished = UINT64_MAX;
  for (const Stream* stream : list_streams(context)) {
    latest = std::max(latest, stream->get_queued_sequence());
    if (stream->alive && !stream->is_idle())
      oldest_unfinished = std::min<uint64_t>(oldest_unfinished, stream->slot->completed);
  }
  return std::min(latest, oldest_unfinished);
}

void compare_canary(Slot& slot, AddressInterval range, const std::byte* bytes, const std::byte* pattern) {
  if (slot.is_corrupted || std::memcmp(bytes, pattern, range.size()) == 0) return;
  uint64_t first = 0;
  uint64_t end = range.size();
  while (bytes[first] == kPattern) ++first;
  while (bytes[end - 1] == kPattern) --end;
  slot.is_corrupted = true;
  add_diagnostic(trace::CorruptedCanary{.buffer = slot.buffer,
                                        .address = range.begin + first,
                                        .bytes = end - first,
                                        .clean_sequence = slot.clean_sequence,
                                        .found_time = read_timestamp(),
                                        .buffer_uncertain = slot.reused});
}

}  // namespace

Canaries::Canaries(Context& context) : context_(context) {
  if (DRIVER(cuMemHostAlloc)(reinterpret_cast<void**>(&pinned_), 2 * kPage, 0) != CUDA_SUCCESS) pinned_ = nullptr;
  if (pinned_ != nullptr) std::fill_n(pinned_, kPage, kPattern);
}

bool Canaries::are_copies_finished() {
  has_timed_out_ = has_timed_out_ && DRIVER(cuStreamQuery)(context_.agent_stream) == CUDA_ERROR_NOT_READY;
  return !has_timed_out_;
}

bool Canaries::finish_copies() {
  const uint64_t deadline = read_monotonic_clock() + kCopyTimeout;
  CUresult state = CUDA_SUCCESS;
  while ((state = DRIVER(cuStreamQuery)(context_.agent_stream)) == CUDA_ERROR_NOT_READY &&
         read_monotonic_clock() < deadline) {
  }
  has_timed_out_ = state == CUDA_ERROR_NOT_READY;
  return state == CUDA_SUCCESS && is_context_healthy(context_);
}

bool Canaries::write_canaries(Block& block) {
  if (pinned_ == nullptr || !are_copies_finished()) return false;
  const auto ranges = block.shared ? std::array<AddressInterval, 2>{{{block.region.base, block.region.end()}, {}}}
                                   : extend_canaries(block.slots.front());
  bool queued = true;
  for (const AddressInterval& range : ranges) {
    for (uint64_t address = range.begin; address < range.end; address += kPage) {
      const uint64_t size = std::min(range.end - address, kPage);
      queued = queued && DRIVER(cuMemcpyHtoDAsync)(address, pinned_, size, context_.agent_stream) == CUDA_SUCCESS;
    }
  }
  return finish_copies() && queued;
}

size_t Canaries::check_canaries(std::span<Slot* const> slots) {
  if (pinned_ == nullptr || !are_copies_finished()) return slots.size();
  struct CanaryRead {
    Slot* slot;
    AddressInterval range;
    uint64_t offset;  // in what is read back
  };
  std::vector<CanaryRead> canary_reads;
  std::vector<AddressInterval> copies;
  uint64_t total = 0;
  size_t taken = 0;
  for (; taken < slots.size() && copies.size() < kCopiesInBatch && total < kPage - 4 * kMaxCanaryBytes; ++taken) {
    for (const AddressInterval& range : get_canary_ranges(*slots[taken])) {
      if (range.size() == 0) continue;
      // Regions lie further apart than this, so a copy never spans two.
      if (copies.empty() || range.begin - copies.back().end > kMaxCopiedGap)
        copies.push_back({range.begin, range.begin});
      total += range.end - std::exchange(copies.back().end, range.end);
      canary_reads.push_back({slots[taken], range, total - range.size()});
    }
  }

  const uint64_t finished = get_finished_sequence(context_);
  std::byte* const read = pinned_ + kPage;
  bool queued = true;
  for (std::byte* destination = read; const AddressInterval& copy : copies) {
    queued = queued &&
             DRIVER(cuMemcpyDtoHAsync)(destination, copy.begin, copy.size(), context_.agent_stream) == CUDA_SUCCESS;
    destination += copy.size();
  }
  if (!finish_copies() || !queued) return taken;
  for (const CanaryRead& canary_read : canary_reads)
    compare_canary(*canary_read.slot, canary_read.range, read + canary_read.offset, pinned_);
  for (Slot* slot : slots.first(taken)) {
    slot->clean_sequence = finished;
    slot->reused = false;
  }
  return taken;
}

}  // namespace cuwarden::agent::guard
