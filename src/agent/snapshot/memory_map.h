// Classifies all the memory that a kernel could access. Private memory is what only this context can write, so that
// restoring its contents undoes a launch and nothing else. The rest is external.
#pragma once

#include "agent/modules/module_registry.h"
#include "core/address_range.h"

namespace cuwarden::agent {

struct Region : AddressInterval {
  const GlobalVariable* global = nullptr;
  const LoadedModule* module = nullptr;
};

// Valid only while an ExclusiveApiLock is held.
class MemoryMap {
 public:
  explicit MemoryMap(const Context& context);

  // The private regions, and the external memory that a kernel here can write and that is safe to read, by address. A
  // kernel can reach the latter through a computed pointer, and must then not run again.
  std::vector<Region> list_writable_regions() const;

  // Both kinds, in order and with no overlap.
  std::vector<AddressInterval> list_all_ranges() const;

  // The region that `word` points into or just past, or null. Throws SnapshotError if that memory is external.
  const Region* find_region(uint64_t word) const;

  // The same for an argument. There are few of those, so the driver is also queried about untracked memory.
  const Region* find_argument_region(uint64_t word) const;

 private:
  std::vector<std::shared_ptr<const LoadedModule>> modules_;
  std::vector<Region> private_;
  std::vector<AddressInterval> external_;
  std::vector<Region> writable_external_;
};

// A tool that builds maps sets this in Tool::configure(). Without it, exported and unlisted memory is not recorded.
inline constinit bool is_memory_map_enabled = false;

// Another process or a device can now access the allocation that contains `address`.
void record_exported_memory(uint64_t address);

// The registered allocation at `address` is a device's registers, which a read may change.
void record_io_memory(uint64_t address);

// Memory that the table of allocations does not list.
void record_unlisted_memory(uint64_t address, uint64_t size);

}  // namespace cuwarden::agent
