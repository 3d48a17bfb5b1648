#include "incident/collect/call_sites.h"

#include <algorithm>
#include <set>

#include "incident/model/queries.h"

namespace cuwarden::incident {

void aggregate_call_sites(Process& process, size_t max_count) {
  uint64_t snapshot_time = UINT64_MAX;  // a program that ran out of memory may have freed memory since
  for (const trace::FailedCall& failure : process.failures) {
    if (failure.error == kOutOfMemoryError) snapshot_time = failure.time;
  }
  std::map<std::pair<trace::Id, trace::Id>, std::vector<const trace::Allocation*>> groups;
  const auto add_allocation = [&](const trace::Allocation& allocation) {
    using enum trace::MemoryKind;
    if (allocation.kind == pinned || allocation.kind == registered || allocation.kind == imported ||
        allocation.allocated_time > snapshot_time)
      return;
    groups[{allocation.allocated_stack, allocation.context}].push_back(&allocation);
  };
  std::ranges::for_each(process.live, add_allocation);
  std::set<trace::Id> freed_stacks;
  for (const trace::Allocation& allocation : process.freed) {
    if (allocation.freed_time > snapshot_time) {
      add_allocation(allocation);
    } else {
      freed_stacks.insert(allocation.allocated_stack);
    }
  }
  for (const auto& [key, allocations] : groups) {
    CallSite site{
        .stack = key.first, .context = key.second, .allocation_count = allocations.size(), .first_time = UINT64_MAX};
    site.kind = allocations.front()->kind;
    site.ever_freed = freed_stacks.contains(site.stack);
    for (const trace::Allocation* allocation : allocations) {
      site.bytes += allocation->size;
      site.first_time = std::min(site.first_time, allocation->allocated_time);
      site.last_time = std::max(site.last_time, allocation->allocated_time);
    }
    process.gpu_bytes += site.bytes;
    process.call_sites.push_back(site);
  }
  std::ranges::stable_sort(process.call_sites, std::greater{}, &CallSite::bytes);
  process.call_sites.resize(std::min(process.call_sites.size(), max_count));
}

}  // namespace cuwarden::incident
