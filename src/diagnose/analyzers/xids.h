#pragma once

#include "diagnose/queries/finding_types.h"
#include "gpu/xid/xid.h"

namespace cuwarden::diagnose {

Finding create_xid_finding(const gpu::XidEvent& event);

// Returns the command that performs `action` on the GPU at `pci`, or investigates further.
std::string get_action_command(gpu::Action action, std::string_view pci);

}  // namespace cuwarden::diagnose
