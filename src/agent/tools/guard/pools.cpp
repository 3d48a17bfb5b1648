#include "agent/tools/guard/pools.h"

#include <map>

#include "agent/tools/guard/address_space.h"

namespace cuwarden::agent::guard {
namespace {

auto& pools = make_immortal<std::map<CUmemoryPool, Pool>>();

}  // namespace

void Pool::apply_release_threshold() {
  if (last_wait_time.load(std::memory_order_relaxed) > last_free_time) trim_reserved_bytes(release_threshold);
}

void Pool::add_buffer(uint64_t size) {
  apply_release_threshold();
  used += size;
  used_high = std::max(used_high, used);
  reserved = std::max(reserved, used);
  reserved_high = std::max(reserved_high, reserved);
}

void Pool::remove_buffer(uint64_t size, uint64_t time) {
  apply_release_threshold();
  used -= size;
  last_free_time = time;
}

uint64_t Pool::add_to_attribute(CUmemPool_attribute attribute, uint64_t driver_value) {
  apply_release_threshold();
  switch (attribute) {
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return driver_value + used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return driver_value + used_high;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return driver_value + round_up(reserved, kPage);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return driver_value + round_up(reserved_high, kPage);
    default: return driver_value;
  }
}

void Pool::set_attribute(CUmemPool_attribute attribute, uint64_t value) {
  apply_release_threshold();
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) release_threshold = value;
  if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) used_high = used;
  if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) reserved_high = reserved;
}

Pool& find_pool(CUmemoryPool handle) {
  Pool& pool = pools[handle];
  pool.handle = handle;
  return pool;
}

uint64_t get_release_threshold(CUdevice device) {
  uint64_t threshold = pools_keep_freed_memory ? UINT64_MAX : 0;
  for (const auto& [handle, pool] : pools) {
    if (pool.is_plain && pool.device == device) threshold = std::max(threshold, pool.release_threshold);
  }
  return threshold;
}

}  // namespace cuwarden::agent::guard
