// Conservative reachability between a kernel's stores, exits and barriers. Positions are instruction indices.
#pragma once

#include <vector>

#include "code/container/elf.h"

namespace cuwarden::code {

class ExitReachability {
 public:
  ExitReachability(Bytes code, int sm);

  bool may_follow_store(size_t index) const { return first_store_ && lowest_reachable_[*first_store_] <= index; }
  bool may_precede_barrier(size_t index) const { return last_barrier_ && lowest_reachable_[index] <= *last_barrier_; }

 private:
  std::vector<uint32_t> lowest_reachable_;  // by instruction: the lowest index reachable from it
  std::optional<size_t> first_store_;       // to global memory
  std::optional<size_t> last_barrier_;      // or anything else that counts the threads that have not exited
};

}  // namespace cuwarden::code
