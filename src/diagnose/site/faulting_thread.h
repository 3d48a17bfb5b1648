// Identifies, from their addresses, the thread of a faulting warp that made the invalid access.
#pragma once

#include "diagnose/site/code_location.h"
#include "diagnose/site/fault_site.h"

namespace cuwarden::diagnose {

// Sets the thread, address, address space and related members of `site`, as far as the evidence allows. Requires its
// fault class, grid and base parameter to be set.
void find_faulting_thread(const dump::Device& device, const dump::Warp& warp, const CodeLocation& location,
                          const std::vector<AddressRange>& allocations, FaultSite& site);

// Returns true if a parameter's `value` could be the address of a buffer.
bool is_plausible_pointer(uint64_t value);

}  // namespace cuwarden::diagnose
