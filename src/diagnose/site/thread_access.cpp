#include "diagnose/site/thread_access.h"

namespace cuwarden::diagnose {

using code::AddressSpace;

ThreadAccess compute_thread_access(const CandidateThread& candidate, const code::MemoryOperand& memory,
                                   const dump::Grid& grid) {
  ThreadAccess access{&candidate, memory.space};
  auto address = code::compute_address(memory, candidate.recovered.observed);
  access.deduced = !address;
  if (!address) address = code::compute_address(memory, candidate.recovered.deduced);
  if (!address) {
    const auto compute_with_word = [&](unsigned word, uint32_t value) {
      code::RegisterFile registers = candidate.recovered.deduced;
      registers.set_value(memory.base + word, value);
      return memory.wide ? code::compute_address(memory, registers) : std::nullopt;
    };
    if (const auto lowest = compute_with_word(0, 0)) {
      access.first = *lowest < *lowest + UINT32_MAX ? *lowest : 0;
      access.last = *lowest + UINT32_MAX;
    }
    if (const auto low_address = compute_with_word(1, 0)) access.low_half = *low_address;
  } else if (memory.space == AddressSpace::generic && *address - grid.local_window < kWindowBytes) {
    access.space = AddressSpace::local;
    *address -= grid.local_window;
  } else if (memory.space == AddressSpace::generic && *address - grid.shared_window < kWindowBytes) {
    access.space = AddressSpace::shared;
    *address -= grid.shared_window;
  } else if (memory.space == AddressSpace::generic) {
    access.space = AddressSpace::global;
  }
  if (address) access.low_half = access.first = access.last = *address;
  return access;
}

void restore_high_halves(ThreadAccesses& accesses, const std::vector<AddressRange>& allocations) {
  if (std::ranges::any_of(accesses, [](const ThreadAccess& access) { return access.is_exact() || !access.low_half; }))
    return;
  const auto get_offset = [](const AddressRange& range, const ThreadAccess& access) -> int64_t {
    return static_cast<int32_t>(*access.low_half - static_cast<uint32_t>(range.address));
  };
  const auto make_proximity_test = [&](const AddressRange& range, int64_t max_distance) {
    return [&, max_distance](const ThreadAccess& access) {
      const int64_t offset = get_offset(range, access);
      return range.size >= INT32_MAX ||
             (offset >= -max_distance && offset < static_cast<int64_t>(range.size) + max_distance);
    };
  };
  const AddressRange* matching_range = nullptr;
  for (const AddressRange& range : allocations) {
    if (std::ranges::none_of(accesses, make_proximity_test(range, 0))) continue;
    if (matching_range != nullptr || range.size >= INT32_MAX) return;
    matching_range = &range;
  }
  if (matching_range == nullptr ||
      !std::ranges::all_of(accesses, make_proximity_test(*matching_range, kLargePageBytes)))
    return;
  // If every low half is inside, a high half is invalid, and its thread cannot be determined.
  if (std::ranges::all_of(accesses, make_proximity_test(*matching_range, 0))) return;
  for (ThreadAccess& access : accesses)
    access.first = access.last = matching_range->address + get_offset(*matching_range, access);
}

std::optional<uint64_t> find_neighbor_address(const ThreadAccesses& accesses,
                                              const std::vector<AddressRange>& allocations) {
  std::optional<uint64_t> found;
  for (const AddressRange& range : allocations) {
    const auto match = std::ranges::find_if(accesses, [&](const ThreadAccess& access) {
      return access.is_exact() && access.space == AddressSpace::global && access.candidate->has_certainly_executed() &&
             access.first - range.address < range.size;
    });
    if (match == accesses.end()) continue;
    if (found) return std::nullopt;
    found = match->first;
  }
  return found;
}

}  // namespace cuwarden::diagnose
