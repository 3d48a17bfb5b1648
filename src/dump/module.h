// Extracts the running code from the cubins in a dump. Nearly all of their code is idle.
#pragma once

#include <set>
#include <string>

#include "dump/state.h"

namespace cuwarden::dump {

void add_code_addresses(const Warp& warp, std::set<uint64_t>& addresses);

// Returns every code address that the faults, grids and lanes of `device` refer to.
std::set<uint64_t> collect_code_addresses(const Device& device);

// Adds to `device` the functions that contain any of `addresses`, with their frames and their module's variables.
void add_functions(const code::Cubin& cubin, const std::set<uint64_t>& addresses, Device& device);

// Returns a minimal cubin for which add_functions() gives the same result. Empty if `device` ran none of its code.
std::string strip_idle_code(const code::Cubin& cubin, const Device& device);

}  // namespace cuwarden::dump
