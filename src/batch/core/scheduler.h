// Assigns jobs to GPUs, and decides when a GPU is tested, backs off or is recovered. It does no I/O: the caller
// supplies the time, executes the decisions and records their results.
//
// Only a failed self-test quarantines a GPU, so no number of crashes can remove a healthy one from service.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/enum_names.h"
#include "batch/core/job_table.h"

namespace cuwarden::batch {

using TimePoint = std::chrono::steady_clock::time_point;

struct SchedulingPolicy {
  int jobs_per_gpu = 1;
  std::chrono::nanoseconds test_interval = std::chrono::minutes(10);
  bool test_gpus = true;
  bool recover_gpus = false;
};

enum class GpuState { ready, test_due, testing, quarantined, recovering, untestable };

struct Placement {
  JobId job_id = 0;
  std::vector<std::string> gpus;
};

class Scheduler {
 public:
  struct Gpu {
    std::string uuid;
    GpuState state = GpuState::test_due;
    int job_count = 0;
    int consecutive_failure_count = 0;
    int inconclusive_test_count = 0;  // consecutive, with none of the batch's jobs on the GPU
    int recovery_count = 0;
    bool has_passed = false;
    bool just_passed = false;        // and has run no job since
    bool is_test_exclusive = false;  // the current test has, or the next needs, exclusive use of the GPU
    bool needs_retest = false;       // the current test started before an incident
    TimePoint last_pass_time;
    TimePoint earliest_test_time;
    TimePoint backoff_until;
  };

  Scheduler(const std::vector<std::string>& uuids, const SchedulingPolicy& policy);

  const std::vector<Gpu>& get_gpus() const { return gpus_; }
  int count_slots() const;

  // Maps a request's `named_gpus` to `uuids`.
  void register_named_gpus(const std::string& named_gpus, std::vector<std::string> uuids) {
    named_gpu_uuids_[named_gpus] = std::move(uuids);
  }

  // Returns the first job that can start now. An earlier job that must wait reserves the GPUs that it is waiting for.
  std::optional<Placement> find_placement(const JobQueue& queue, TimePoint now) const;

  // GPUs that are not in the pool are ignored.
  void record_job_start(const std::vector<std::string>& uuids);
  void record_job_end(const std::vector<std::string>& uuids, JobState state, TimePoint now);

  // Each returns the GPUs on which to start now. Call them once find_placement() returns nullopt.
  std::vector<std::string> begin_tests(const JobTable& job_table, TimePoint now);
  std::vector<std::string> begin_recoveries();

  void record_test_pass(const std::string& uuid, TimePoint now);
  void record_inconclusive_test(const std::string& uuid, TimePoint now);
  void record_recovery_failure(const std::string& uuid);
  void quarantine_gpu(const std::string& uuid);
  void clear_quarantine(const std::string& uuid);  // the GPU is tested before its next job

  // True if nothing is in progress and nothing more can start.
  bool is_done(const JobTable& job_table) const;

  const Gpu& get_gpu(const std::string& uuid) const { return gpus_.at(find_gpu_index(uuid)); }
  bool is_backing_off(const Gpu& gpu, TimePoint now) const;

 private:
  size_t find_gpu_index(const std::string& uuid) const;
  bool needs_test(const Gpu& gpu, TimePoint now) const;
  bool can_recover(const Gpu& gpu) const;
  // Returns the GPUs in service that `request` may use, or none if there are too few.
  std::vector<const Gpu*> list_candidates(const GpuRequest& request) const;
  bool has_queued_jobs(const Gpu& gpu, const JobQueue& queue) const;

  SchedulingPolicy policy_;
  std::vector<Gpu> gpus_;
  std::map<std::string, std::vector<std::string>> named_gpu_uuids_;
};

bool is_in_service(GpuState state);
inline constexpr auto kGpuStateNames = std::to_array<EnumName<GpuState>>({
    {GpuState::ready, "ready"},
    {GpuState::test_due, "due-for-test"},
    {GpuState::testing, "testing"},
    {GpuState::quarantined, "quarantined"},
    {GpuState::recovering, "recovering"},
    {GpuState::untestable, "untestable"},
});
inline std::string_view to_string(GpuState state) { return get_enum_name(kGpuStateNames, state); }

}  // namespace cuwarden::batch
