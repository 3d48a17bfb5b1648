// Turns the probes' records into diagnostics. Everything here needs the state's lock.
#pragma once

#include "agent/tools/sanitize/checked_launch.h"
#include "agent/tools/sanitize/probe_memory.h"

namespace cuwarden::agent::sanitize {

// Returns a launch id and the entry that describes it, to be filled in. It is kept for the next 16,383 launches, and
// then while it runs.
std::pair<uint64_t, CheckedLaunch&> register_checked_launch();

// The same for a graph's node, until its last owner releases it. The graph's latest replay is in `replay`.
struct CheckedNode : CheckedLaunch {
  uint64_t id = 0;
  std::shared_ptr<const trace::Operation> replay;
};
std::shared_ptr<CheckedNode> register_checked_node();

// Without `can_call_driver`, counts are lower bounds.
void process_records(ProbeMemory& memory, bool can_call_driver);

// Reads how often each reported instruction of the context has failed its check, and forgets the loads that led to no
// NaN.
void update_counts(ProbeMemory& memory);
void drop_counts(const Context& context);

}  // namespace cuwarden::agent::sanitize
