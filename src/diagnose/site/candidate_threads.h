// The hardware reports a fault for an entire warp. These are its threads that may have executed the instruction.
#pragma once

#include "code/analysis/register_recovery.h"
#include "diagnose/site/code_location.h"

namespace cuwarden::diagnose {

struct CandidateThread {
  Dim3 thread{};
  const dump::Lane* lane = nullptr;  // null if it has exited
  code::RecoveredRegisters recovered;

  bool has_certainly_executed() const { return recovered.executed == code::RecoveredRegisters::Executed::yes; }
};

// In lane order. Empty if the dump lacks the warp's registers or its grid.
std::vector<CandidateThread> find_candidate_threads(const dump::Device& device, const dump::Warp& warp,
                                                    const CodeLocation& location);

}  // namespace cuwarden::diagnose
