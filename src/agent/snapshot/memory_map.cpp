#include "agent/snapshot/memory_map.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "agent/record/allocations.h"
#include "agent/record/transports.h"
#include "agent/runtime/allocator.h"
#include "agent/runtime/peers.h"
#include "agent/snapshot/snapshot_error.h"

namespace cuwarden::agent {
namespace {

using trace::MemoryKind;

constexpr uint64_t kMaxManagedBytes = 256 * trace::kMiB;  // a snapshot migrates all of it to the GPU

struct SpecialMemory {
  std::mutex mutex;
  std::map<uint64_t, uint64_t> exported;  // by address: the allocation's time, which identifies it
  std::map<uint64_t, uint64_t> unlisted;  // address and size
  std::set<uint64_t> io_addresses;
};

auto& special_memory = make_immortal<SpecialMemory>();

bool can_write_address(const Context& context, uint64_t address) {
  const CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, context.device};
  unsigned long long access = 0;
  DRIVER(cuMemGetAccess)(&access, &location, address);
  return access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

bool is_exported_allocation(const trace::Allocation& allocation) {
  const std::lock_guard lock(special_memory.mutex);
  const auto found = special_memory.exported.find(allocation.address);
  return found != special_memory.exported.end() && found->second == allocation.allocated_time;
}

bool is_private_allocation(const trace::Allocation& allocation, const Context& context) {
  const auto query_attribute = [&](CUpointer_attribute attribute) {
    return query_pointer_attribute(attribute, allocation.address);
  };
  if (allocation.kind == MemoryKind::imported || is_exported_allocation(allocation)) return false;
  if (query_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) != CU_MEMORYTYPE_DEVICE) return false;
  if (query_attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) != static_cast<uint64_t>(context.device)) return false;
  const uint64_t owner = query_attribute(CU_POINTER_ATTRIBUTE_CONTEXT);
  if (owner != 0 && owner != to_address(context.handle)) return false;
  // A pool or a physical handle is shared as a whole, so it is unknown which of these buffers a peer has.
  if (allocation.kind != MemoryKind::device && may_have_peers()) return false;
  if (allocation.kind == MemoryKind::mapped) return can_write_address(context, allocation.address);
  // A graph's allocation has no pool, and has memory only while the driver maps it.
  if (allocation.kind == MemoryKind::pool && query_attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) != 0) return true;
  if (tool_allocator != nullptr && can_write_address(context, allocation.address)) return true;
  // Any code that registers a buffer with a network card or a disk sets this. The device may then write at any time.
  return allocation.kind == MemoryKind::device && query_attribute(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) == 0;
}

// The address at which this context's kernels can write an external allocation. 0 if they cannot, or a read is unsafe.
uint64_t find_writable_address(const trace::Allocation& allocation, const Context& context) {
  const auto query_attribute = [&](CUpointer_attribute attribute) {
    return query_pointer_attribute(attribute, allocation.address);
  };
  if (allocation.kind == MemoryKind::pinned || allocation.kind == MemoryKind::registered) {
    const std::lock_guard lock(special_memory.mutex);
    return special_memory.io_addresses.contains(allocation.address)
               ? 0
               : query_attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
  }
  // A multicast mapping allows no plain loads, and is indistinguishable from others. A graph's allocation may be
  // unmapped.
  const bool may_be_multicast = allocation.kind == MemoryKind::mapped && may_have_peers() &&
                                query_device_attribute(CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, context.device) != 0;
  const bool is_graph_memory = allocation.kind == MemoryKind::pool &&
                               query_attribute(CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) == 0 &&
                               (tool_allocator == nullptr || !can_write_address(context, allocation.address));
  if (may_be_multicast || is_graph_memory) return 0;
  const bool is_writable =
      query_attribute(CU_POINTER_ATTRIBUTE_ACCESS_FLAGS) == CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
  return is_writable ? query_attribute(CU_POINTER_ATTRIBUTE_DEVICE_POINTER) : 0;
}

// A program that drives a network card itself can register any buffer, with no CUDA call to show which.
bool may_have_unknown_registrations() {
  if (has_transport_called()) return false;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    for (const char* device : {"/dev/infiniband/", "/dev/cxi", "/dev/gdrdrv"}) {
      if (line.find(device) != std::string::npos) return true;
    }
  }
  return false;
}

bool is_agent_or_driver_thread(std::string_view thread) {
  const bool numbered =
      thread.size() >= 12 && thread.find_first_not_of("0123456789abcdef", 4) == std::string_view::npos;
  return thread.starts_with("cuwarden-") || thread == "cuda-EvtHandlr" || (thread.starts_with("cuda") && numbered);
}

// Any other thread of the program could write managed memory at any time, without a call that the API lock can block.
bool is_only_thread(uint32_t tid) {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    if (task.path().filename() != std::to_string(tid) && !is_agent_or_driver_thread(name)) return false;
  }
  return true;
}

bool can_read_managed(const std::vector<Region>& managed, const Context& context) {
  uint64_t bytes = 0;
  for (const Region& region : managed) bytes += region.end - region.begin;
  return bytes == 0 || (bytes <= kMaxManagedBytes &&
                        query_device_attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, context.device) != 0);
}

void add_host_mappings(std::vector<AddressInterval>& ranges) {
  std::ifstream maps("/proc/self/maps");
  throw_if(!maps, SkipReason::external_memory);
  for (std::string line; std::getline(maps, line);) {
    char* rest = line.data();
    const uint64_t begin = std::strtoull(rest, &rest, 16);
    const uint64_t end = std::strtoull(rest + 1, &rest, 16);
    if (std::string_view(rest).starts_with(" rw")) ranges.push_back({begin, end});
  }
}

std::vector<AddressInterval> merge_ranges(std::vector<AddressInterval> ranges) {
  std::ranges::sort(ranges, {}, &AddressInterval::begin);
  std::vector<AddressInterval> result;
  for (const AddressInterval& range : ranges) {
    if (result.empty() || range.begin > result.back().end) result.push_back(range);
    result.back().end = std::max(result.back().end, range.end);
  }
  return result;
}

template <class T>
const T* find_containing_range(const std::vector<T>& ranges, uint64_t word) {
  const auto next = std::ranges::upper_bound(ranges, word, {}, &AddressInterval::begin);
  return next != ranges.begin() && word <= next[-1].end ? &next[-1] : nullptr;
}

}  // namespace

MemoryMap::MemoryMap(const Context& context) : modules_(list_loaded_modules(context)) {
  throw_if(may_have_unknown_registrations(), SkipReason::external_memory);
  std::vector<Region> managed;
  for (const trace::Allocation& allocation : list_live_allocations()) {
    const Region region{{allocation.address, allocation.address + allocation.size}};
    if (allocation.kind == MemoryKind::managed) {
      managed.push_back(region);
    } else if (is_private_allocation(allocation, context)) {
      private_.push_back(region);
    } else {
      external_.push_back(region);
      if (const uint64_t address = find_writable_address(allocation, context)) {
        external_.push_back(writable_external_.emplace_back(Region{{address, address + allocation.size}}));
      }
    }
  }
  for (const auto& module : modules_) {
    for (const GlobalVariable& global : module->globals) {
      (global.managed ? managed : private_)
          .push_back({{global.address, global.address + global.size}, &global, module.get()});
    }
  }
  throw_if(!can_read_managed(managed, context), SkipReason::external_memory);
  if (managed.empty() || (!may_have_peers() && is_only_thread(get_current_thread()->tid))) {
    private_.insert(private_.end(), managed.begin(), managed.end());
  } else {
    external_.insert(external_.end(), managed.begin(), managed.end());
    writable_external_.insert(writable_external_.end(), managed.begin(), managed.end());
  }
  std::ranges::sort(private_, {}, &AddressInterval::begin);

  if (query_device_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, context.device) != 0)
    add_host_mappings(external_);
  const std::lock_guard lock(special_memory.mutex);
  for (const auto& [address, size] : special_memory.unlisted) external_.push_back({address, address + size});
  external_ = merge_ranges(std::move(external_));
}

std::vector<Region> MemoryMap::list_writable_regions() const {
  std::vector<Region> regions = private_;
  regions.insert(regions.end(), writable_external_.begin(), writable_external_.end());
  std::ranges::stable_sort(regions, {}, &AddressInterval::begin);
  return regions;
}

std::vector<AddressInterval> MemoryMap::list_all_ranges() const {
  std::vector<AddressInterval> ranges = external_;
  ranges.insert(ranges.end(), private_.begin(), private_.end());
  return merge_ranges(std::move(ranges));
}

const Region* MemoryMap::find_region(uint64_t word) const {
  const Region* region = find_containing_range(private_, word);
  throw_if((region == nullptr || word == region->end) && find_containing_range(external_, word) != nullptr,
           SkipReason::external_memory);
  return region;
}

const Region* MemoryMap::find_argument_region(uint64_t word) const {
  const Region* region = find_region(word);
  throw_if(region == nullptr && word != 0 && query_pointer_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, word) != 0,
           SkipReason::external_memory);
  return region;
}

void record_exported_memory(uint64_t address) {
  const std::optional<trace::Allocation> allocation = is_memory_map_enabled ? find_allocation(address) : std::nullopt;
  const std::lock_guard lock(special_memory.mutex);
  if (allocation) special_memory.exported[allocation->address] = allocation->allocated_time;
}

void record_io_memory(uint64_t address) {
  const std::lock_guard lock(special_memory.mutex);
  special_memory.io_addresses.insert(address);
}

void record_unlisted_memory(uint64_t address, uint64_t size) {
  const std::lock_guard lock(special_memory.mutex);
  if (is_memory_map_enabled) special_memory.unlisted[address] = size;
}

}  // namespace cuwarden::agent
