// One pass over a memory range, which checks one pattern and writes the next.
#pragma once

#include "selftest/kernels/test_parameters.h"

namespace cuwarden::selftest {

// A multiplier of 0 gives a constant, 1 gives each word its address, and a random odd one gives random words.
struct Pattern {
  uint64_t multiplier;
  uint64_t mask;

  CUWARDEN_HOST_OR_DEVICE uint64_t get_word(uint64_t address) const {
    const uint64_t product = address * multiplier;
    return product ^ (product >> 32) ^ mask;
  }
};

struct WordMismatch {
  uint64_t address, expected, found;
};

struct SweepLog {
  static constexpr uint32_t kMaxMismatches = 8;
  uint64_t block_count;  // blocks that ran, so that an empty sweep cannot pass
  uint64_t mismatch_count;
  WordMismatch mismatches[kMaxMismatches];

  CUWARDEN_HOST_OR_DEVICE void add_mismatch(const WordMismatch& mismatch) {
#ifdef __CUDACC__
    const uint64_t slot = atomicAdd(reinterpret_cast<unsigned long long*>(&mismatch_count), 1);
#else
    const uint64_t slot = mismatch_count++;
#endif
    if (slot < kMaxMismatches) mismatches[slot] = mismatch;
  }
};

struct Sweep {
  static constexpr uint32_t kBlockBytes = 16 << 10;
  uint64_t address;
  uint64_t origin;  // the address for which `checked_pattern` was generated; differs after a copy
  Pattern checked_pattern, written_pattern;
  SweepLog* log;
  bool checks, writes, descending;
};

}  // namespace cuwarden::selftest
