// Collects the input of assess_health(), and stores the driver faults that it finds. A stored fault blocks work on the
// GPU after the Xid has left the kernel log, and for users who cannot read that log.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "base/subprocess.h"
#include "gpu/health/assessment.h"
#include "gpu/xid/kernel_log.h"

namespace cuwarden::gpu {

struct GpuHealth {
  Gpu gpu;
  History history;
  std::vector<XidEvent> xids;  // of this boot
  HealthAssessment assessment;
};

// Stores nothing. An unreadable history makes the health unknown.
GpuHealth evaluate_gpu(const Gpu& gpu, const KernelLog& log);

struct HealthReport {
  Inventory inventory;
  std::vector<HealthAssessment> assessments;  // in the order of `inventory.gpus`

  // Matches by UUID, or by index if `gpu` has none. Returns a default HealthAssessment for an unlisted GPU.
  HealthAssessment get_assessment(const Gpu& gpu) const;
};

// Evaluates every GPU, and updates the driver state in its history where that is writable. `timeout` applies to each
// query of the driver or the journal.
HealthReport update_health(std::chrono::nanoseconds timeout = std::chrono::seconds(20));
HealthReport update_health(const KernelLog& log, std::chrono::nanoseconds timeout);

// update_health() in a helper process, for event loops.
class HealthQuery {
 public:
  HealthQuery();

  int get_fd() const { return helper_.get_fd(); }
  bool poll_status() { return helper_.poll_status(); }  // true once the helper has exited

  // Lists no GPU if the helper failed.
  HealthReport get_report() const;

 private:
  Subprocess helper_;
};

// Stores a fault for `event`, which has just occurred and needs a reset or more. Throws if the history is unwritable.
void record_driver_fault(std::string_view uuid, const XidEvent& event);

}  // namespace cuwarden::gpu
