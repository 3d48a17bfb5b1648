#include "diagnose/queries/buffers.h"

#include <algorithm>

#include "diagnose/queries/frames.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"

namespace cuwarden::diagnose {
const trace::Allocation* find_allocation(const incident::Process& process, uint64_t address, uint64_t bound_time) {
  const trace::Allocation* latest = nullptr;
  for (const auto* allocations : {&process.freed, &process.live}) {
    for (const trace::Allocation& record : *allocations) {
      if (!incident::contains_address(record, address) || record.allocated_time > bound_time) continue;
      // A live allocation that was stored without its times is newer than any freed one at that address.
      if (latest == nullptr || record.allocated_time >= latest->allocated_time || record.allocated_time == 0)
        latest = &record;
    }
  }
  return latest;
}

uint64_t compute_distance(uint64_t start, uint64_t size, uint64_t address) {
  if (address < start) return start - address;
  return address - start < size ? 0 : address - start - size + 1;
}

const trace::Allocation* find_nearest_allocation(const incident::Process& process, uint64_t address) {
  const auto get_distance = [&](const trace::Allocation& record) {
    return compute_distance(record.address, record.size, address);
  };
  const auto nearest = std::ranges::min_element(process.live, {}, get_distance);
  return nearest == process.live.end() ? nullptr : &*nearest;
}

Buffer build_buffer_info(const ProcessContext& process_context, const trace::Allocation& allocation, uint64_t address,
                         const LaunchTimes& launch_times) {
  Buffer buffer{
      .address = allocation.address,
      .size = allocation.size,
      .offset = static_cast<int64_t>(address - allocation.address),
      .slab_owner = find_slab_owner(process_context, allocation.allocated_stack, allocation.size, allocation.kind),
      .freed = allocation.freed_time != 0 && allocation.freed_time < launch_times.queued_time,
      .allocated_at = get_user_frames(process_context, allocation.allocated_stack)};
  if (buffer.freed) buffer.freed_at = get_user_frames(process_context, allocation.freed_stack);
  if (allocation.context == 0) return buffer;
  buffer.memory = allocation.kind;
  using enum trace::MemoryKind;
  const bool is_on_one_gpu = allocation.kind == device || allocation.kind == pool || allocation.kind == tensor;
  const std::optional<Gpu> owning_gpu = process_context.find_gpu(allocation.context);
  const std::optional<Gpu> accessing_gpu = process_context.find_gpu(launch_times.context);
  if (is_on_one_gpu && owning_gpu && accessing_gpu && owning_gpu->uuid != accessing_gpu->uuid)
    buffer.other_gpu = format_gpu_label(*owning_gpu);
  return buffer;
}

std::optional<Framework> find_slab_owner(const ProcessContext& process_context, trace::Id stack, uint64_t size,
                                         trace::MemoryKind kind) {
  if (kind == trace::MemoryKind::tensor) return std::nullopt;
  constexpr uint64_t kPyTorchSegmentSize = 2 << 20;  // any other size is one tensor, with the cache disabled
  const std::optional<Framework> owner = find_pool_owner(process_context, stack);
  return owner == Framework::pytorch && size % kPyTorchSegmentSize != 0 ? std::nullopt : owner;
}

}  // namespace cuwarden::diagnose
