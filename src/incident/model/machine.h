// The state of the machine's GPUs and driver when an incident was collected.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpu/device/gpu.h"
#include "gpu/health/records.h"
#include "gpu/xid/xid.h"

namespace cuwarden::incident {

// One for each GPU of the machine, used or not: a report may mention another GPU that is idle or busy.
struct GpuEvidence {
  gpu::Gpu gpu;                         // its processes may include the job's own
  std::optional<gpu::TestRecord> test;  // run after the failure; `detail` is the self-test's summary
  std::vector<gpu::FaultRecord> earlier_faults;
};

struct Xid {
  gpu::XidEvent event;
  gpu::XidAttribution owner = gpu::XidAttribution::other;
};

struct Machine {
  std::string driver_version;
  std::vector<GpuEvidence> gpus;
  std::vector<Xid> xids;
};

}  // namespace cuwarden::incident
