// Runs the scheduler's tests and recoveries in child processes, and records their results and the driver's reports.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/subprocess.h"
#include "batch/execution/batch.h"
#include "gpu/health/health_report.h"
#include "selftest/runner.h"

namespace cuwarden::batch {

std::vector<std::string> list_gpu_uuids(const std::vector<gpu::Gpu>& gpus);

class GpuHealthMonitor {
 public:
  GpuHealthMonitor(std::vector<gpu::Gpu> pool, Scheduler& scheduler, Batch& batch);

  // Applies the GPU events that occurred while no runner was active. `machine_gpus` lists the GPUs now present.
  void reconcile_gpu_history(const std::vector<gpu::Gpu>& machine_gpus);

  // Applies the quarantines that another process set or lifted.
  void sync_quarantines();

  void start_due_tasks();
  void add_descriptors(std::vector<pollfd>& descriptors) const;
  void poll_tasks();
  void cancel_tests();
  bool is_recovering() const { return !recoveries_.empty(); }

  // False if only a driver fault makes the running `attempt` suspect. It is then unaffected unless it gets a CUDA
  // error.
  bool must_requeue(const Attempt& attempt) const;

  std::vector<GpuStatus> list_gpu_statuses() const;

 private:
  // A passed test confirms no result until the driver has been queried too.
  struct PassedTest {
    explicit PassedTest(selftest::Result result) : result(std::move(result)) {}
    selftest::Result result;
    gpu::HealthQuery query;
  };

  void poll_tests();
  void poll_driver_query();
  void apply_report(const gpu::HealthReport& report);
  void apply_test_result(const selftest::Result& result);
  void mark_results_suspect(const std::string& uuid, std::string_view message);
  bool sync_quarantine(const std::string& uuid);
  std::string format_label(const std::string& uuid) const;

  std::vector<gpu::Gpu> pool_;
  Scheduler& scheduler_;
  Batch& batch_;
  std::map<std::string, selftest::TestRunner> tests_;
  std::map<std::string, PassedTest> passed_tests_;
  std::optional<gpu::HealthQuery> driver_query_;
  TimePoint poll_start_time_, next_poll_time_;
  std::map<std::string, std::string> reported_faults_;  // by UUID; they apply even if the history is unwritable
  std::set<std::string> draining_gpus_;                 // quarantined by a driver fault alone
  std::map<std::string, Subprocess> recoveries_;
  std::map<std::string, std::string> details_;
  std::set<std::string>
      recorded_quarantines_;  // seen in the history; one that could not be written there is never lifted
};

}  // namespace cuwarden::batch
