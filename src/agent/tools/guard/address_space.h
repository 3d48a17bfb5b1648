// Device address space in which every mapping has unmapped space on both sides. Addresses are allocated cyclically, so
// a freed one stays unmapped for as long as possible. The caller holds the guard's lock.
#pragma once

#include <atomic>
#include <optional>

#include "agent/runtime/driver_api.h"
#include "core/round_up.h"

namespace cuwarden::agent::guard {

inline constexpr uint64_t kPage = uint64_t{2} << 20;

struct Region {
  uint64_t base = 0;
  uint64_t size = 0;
  CUmemGenericAllocationHandle memory = 0;  // 0 for a reservation without memory
  CUdevice device = 0;
  bool on_host = false;  // `memory` is pinned host memory

  uint64_t end() const { return base + size; }
};

// `size` is a multiple of kPage. Each returns nullopt if any step fails.
std::optional<Region> create_region(CUdevice device, uint64_t size);
std::optional<Region> import_region(CUdevice device, uint64_t size, int descriptor);
std::optional<Region> reserve_region(uint64_t size);

// Does not wait for the GPU.
void destroy_region(const Region& region);

// Whether this driver lets `device` map pinned host memory as a region.
bool supports_host_regions(CUdevice device);

// Puts host memory with the same contents behind the region's addresses, and releases its GPU memory. No work may be
// running or queued. `stream` carries the copy. Returns false, with the region unchanged, if any step fails.
bool move_to_host(Region& region, CUstream stream);

// A communication library may have registered the region with a device or a peer, and caches that by address. So the
// region must keep its memory, and its addresses are never reused.
void mark_region_registered(const Region& region);
bool is_region_registered(const Region& region);
std::optional<Region> find_registered_region(uint64_t address);

// Called when a registered region is unmapped, if set.
inline std::atomic<void (*)(void* address, size_t size)> invalidate_registration = nullptr;

// Needs no lock.
bool is_guarded_address(uint64_t address);

// Lets one GPU reach the present and future regions of another.
void grant_peer_access(CUdevice owner, CUdevice peer_device);
bool has_peer_access(CUdevice owner, CUdevice peer_device);

}  // namespace cuwarden::agent::guard
