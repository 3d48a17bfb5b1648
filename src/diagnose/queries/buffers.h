// Looks up the allocation at an address at a given time.
#pragma once

#include "diagnose/queries/process_context.h"

namespace cuwarden::diagnose {

// The time when a launch's arguments were bound, and the time when it was queued. They differ for a graph node.
struct LaunchTimes {
  uint64_t bound_time = UINT64_MAX;
  uint64_t queued_time = UINT64_MAX;
  trace::Id context = 0;
};

// Returns the allocation that contained `address` at `bound_time`, or else the last one before that, or null.
const trace::Allocation* find_allocation(const incident::Process& process, uint64_t address, uint64_t bound_time);

// Returns the live allocation nearest to `address`, or null.
const trace::Allocation* find_nearest_allocation(const incident::Process& process, uint64_t address);

// Returns the distance in bytes from `address` to the buffer: 0 inside it, and 1 immediately beyond either end.
uint64_t compute_distance(uint64_t start, uint64_t size, uint64_t address);

Buffer build_buffer_info(const ProcessContext& process_context, const trace::Allocation& allocation, uint64_t address,
                         const LaunchTimes& launch_times);

// Returns the framework whose pool owns an allocation with this `stack` and `size`.
std::optional<Framework> find_slab_owner(const ProcessContext& process_context, trace::Id stack, uint64_t size,
                                         trace::MemoryKind kind);

}  // namespace cuwarden::diagnose
