// The addresses that the threads of a warp used in one instruction, as far as their registers determine them.
#pragma once

#include "diagnose/site/candidate_threads.h"
#include "diagnose/site/fault_site.h"

namespace cuwarden::diagnose {

inline constexpr uint64_t kSmallPageBytes = 4 << 10;  // the smallest mapping granularity
inline constexpr uint64_t kLargePageBytes = 2 << 20;  // the granularity of device memory
inline constexpr uint64_t kWindowBytes = 16 << 20;    // of a block's shared or a thread's local memory

// One candidate thread's access. A load may have overwritten half of its own address.
struct ThreadAccess {
  const CandidateThread* candidate = nullptr;
  code::AddressSpace space = code::AddressSpace::global;
  uint64_t first = 0, last = UINT64_MAX;  // bounds on the address
  std::optional<uint32_t> low_half;
  bool deduced = false;

  bool is_exact() const { return first == last; }
  bool may_overlap(uint64_t from, uint64_t to) const { return first <= to && from <= last; }
};
using ThreadAccesses = std::vector<ThreadAccess>;

// Resolves a generic address to its address space, using the windows of `grid`.
ThreadAccess compute_thread_access(const CandidateThread& candidate, const code::MemoryOperand& memory,
                                   const dump::Grid& grid);

// Restores the high address halves that a load has overwritten, if the low halves match exactly one allocation: some
// are inside it, and the rest are near it.
void restore_high_halves(ThreadAccesses& accesses, const std::vector<AddressRange>& allocations);

// Returns the address of a valid access, if all the valid accesses are in one allocation.
std::optional<uint64_t> find_neighbor_address(const ThreadAccesses& accesses,
                                              const std::vector<AddressRange>& allocations);

}  // namespace cuwarden::diagnose
