// Finds a non-atomic read-modify-write, such as (*number)++, on which threads may race. The scan is linear and ignores
// branches: it gives a probable location for a known race, and does not prove one.
#pragma once

#include "code/analysis/kernel_index.h"

namespace cuwarden::code {

// Why several threads may use the same address, in increasing order of evidence.
enum class AddressOverlap : uint8_t {
  possible,        // it is computed from the thread and block indices
  data_dependent,  // it depends on a loaded value, as a histogram's does
  certain,         // it does not depend on the block; or, in shared memory, on the thread
};

struct ReadModifyWrite {
  uint32_t section = 0;
  uint64_t offset = 0;  // of the store, in its section
  AddressOverlap overlap = AddressOverlap::possible;
};

// Returns the one with the highest AddressOverlap in `kernel` and its callees.
std::optional<ReadModifyWrite> find_read_modify_write(const KernelIndex& index, const Function& kernel);

}  // namespace cuwarden::code
