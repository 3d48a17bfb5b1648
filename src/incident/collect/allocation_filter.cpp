#include "incident/collect/allocation_filter.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "incident/model/queries.h"

namespace cuwarden::incident {
namespace {

using trace::Allocation;

constexpr size_t kMaxListedAllocations = 150'000;

// Finds the allocations at an address. Freed ones may overlap.
class AddressIndex {
 public:
  explicit AddressIndex(const std::vector<Allocation>& allocations) {
    for (const Allocation& allocation : allocations) sorted_.push_back(&allocation);
    std::ranges::stable_sort(sorted_, {}, &Allocation::address);
    for (const Allocation* allocation : sorted_) {
      max_ends_.push_back(std::max(max_ends_.empty() ? 0 : max_ends_.back(), allocation->address + allocation->size));
    }
  }

  std::vector<const Allocation*> find_containing(uint64_t address) const {
    std::vector<const Allocation*> found;
    for (size_t index = find_first_above(address); index > 0 && max_ends_[index - 1] > address; --index) {
      if (contains_address(*sorted_[index - 1], address)) found.push_back(sorted_[index - 1]);
    }
    return found;
  }

  std::vector<const Allocation*> find_adjacent(uint64_t address) const {
    const size_t next = find_first_above(address);
    return {sorted_.begin() + (next > 0 ? next - 1 : 0), sorted_.begin() + std::min(next + 1, sorted_.size())};
  }

 private:
  size_t find_first_above(uint64_t address) const {
    return std::ranges::upper_bound(sorted_, address, {}, &Allocation::address) - sorted_.begin();
  }

  std::vector<const Allocation*> sorted_;
  std::vector<uint64_t> max_ends_;  // the prefix maximum of the end addresses
};

// The faulting address is not known yet, but it is computed from these words.
std::set<uint64_t> collect_dump_words(const dump::State& state) {
  constexpr size_t kMaxWords = 20'000;
  std::set<uint64_t> words;
  for (const dump::Device& device : state.devices) {
    for (const dump::Grid& grid : device.grids) {
      for (const uint64_t word : split_into_words(grid.parameters)) words.insert(word);
    }
    for (const dump::Warp& warp : device.warps) {
      for (const dump::Lane& lane : warp.lanes) {
        if (words.size() > kMaxWords) break;
        for (const uint64_t word : split_into_words(std::as_bytes(std::span(lane.registers)))) words.insert(word);
      }
    }
  }
  return words;
}

// The buffer of a stale pointer may have been evicted from the ring of freed allocations.
void add_stale_buffers(Process& process) {
  for (const trace::Diagnostic& diagnostic : process.diagnostics) {
    if (const auto* stale = std::get_if<trace::StalePointer>(&diagnostic)) process.freed.push_back(stale->buffer);
    const auto* access = std::get_if<trace::InvalidAccess>(&diagnostic);
    if (access != nullptr && access->buffer.freed_time != 0) process.freed.push_back(access->buffer);
  }
}

}  // namespace

void filter_allocations(Process& process, const FilterLimits& limits, bool list_all_live) {
  constexpr size_t kMaxAllocationsPerAddress = 4;
  add_stale_buffers(process);
  const AddressIndex live(process.live);
  const AddressIndex freed(process.freed);
  std::set<const Allocation*> detailed;
  const auto keep_allocations = [&](const std::vector<const Allocation*>& found, size_t limit) {
    for (const Allocation* allocation : found | std::views::take(kMaxAllocationsPerAddress)) {
      if (detailed.size() < limit) detailed.insert(allocation);
    }
  };
  const auto keep_arguments = [&](const trace::OperationRecord& launch) {
    for (const uint64_t word : split_into_words(launch.arguments)) {
      std::vector<const Allocation*> freed_matches = freed.find_containing(word);
      std::erase_if(freed_matches, [&](const Allocation* it) { return it->allocated_time > launch.time; });
      std::ranges::sort(freed_matches, std::greater{}, &Allocation::allocated_time);
      if (freed_matches.size() > 1) freed_matches.resize(1);
      keep_allocations(freed_matches, 2 * limits.detailed_allocations);
      keep_allocations(live.find_containing(word), 2 * limits.detailed_allocations);
    }
  };
  for (const uint64_t word : process.state ? collect_dump_words(*process.state) : std::set<uint64_t>{}) {
    keep_allocations(live.find_adjacent(word), limits.detailed_allocations);
    keep_allocations(freed.find_containing(word), limits.detailed_allocations);
  }
  for (const auto& [index, evidence] : process.access_evidence) {
    const uint64_t launch_time = std::get<trace::InvalidAccess>(process.diagnostics[index]).launch.time;
    keep_arguments({{.time = evidence.capture_time != 0 ? evidence.capture_time : launch_time}, evidence.arguments});
  }
  for (const trace::OperationRecord& node : process.graph_nodes) keep_arguments(node);
  for (const trace::OperationRecord& operation : process.operations) keep_arguments(operation);

  const bool list_all = list_all_live && process.live.size() <= kMaxListedAllocations;
  std::vector<Allocation> kept_live;
  std::vector<Allocation> kept_freed;
  for (const Allocation& allocation : process.live) {
    if (detailed.contains(&allocation)) {
      kept_live.push_back(allocation);
    } else if (list_all) {
      kept_live.push_back({.address = allocation.address, .size = allocation.size});
    }
  }
  for (const Allocation& allocation : process.freed) {
    if (detailed.contains(&allocation)) kept_freed.push_back(allocation);
  }
  process.has_all_allocations = !process.truncated && kept_live.size() == process.live.size();
  process.live = std::move(kept_live);
  process.freed = std::move(kept_freed);
}

}  // namespace cuwarden::incident
