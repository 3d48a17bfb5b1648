// Writes the run history and GPU history of one attempt. If the state directory is unwritable, prints one message and
// lets the job continue.
#pragma once

#include <functional>
#include <set>

#include "finding/finding.h"
#include "gpu/health/history.h"
#include "incident/model/job.h"
#include "supervise/history/active_run_record.h"
#include "supervise/process/clock.h"
#include "supervise/session/options.h"

namespace cuwarden::supervise {

class RunRecorder {
 public:
  explicit RunRecorder(const Options& options) : options_(options), run_(create_run_record(options.command)) {}

  const RunRecord& get_run() const { return run_; }
  Duration get_elapsed_time() const { return Clock::now() - start_time_; }

  void record_cuda_use();
  bool record_gpu(const trace::Context& device);  // returns true if the GPU is new
  void record_stall(const std::string& kernel);
  void record_fault(const finding::Finding& finding);

  // Stores each event that needs a reset as a driver fault of its GPU, once, so that the GPU gets no new work.
  void record_xids(const std::vector<gpu::XidEvent>& events);
  bool has_driver_fault() const { return has_driver_fault_; }  // on a GPU that this job used

  // Adds the fingerprints of earlier runs, and the versions changed since the last success, to `job`.
  void add_history(incident::Job& job, const EnvironmentVersions& versions);

  // If `was_killed`, the job's GPUs are tested before their next job.
  void finish_run(const Outcome& outcome, const EnvironmentVersions& versions, bool was_killed);

 private:
  void try_write(const std::function<void()>& step);
  void update_active_record();
  std::string get_program_name() const { return fs::path(options_.command.front()).filename(); }

  const Options& options_;
  RunRecord run_;
  Time start_time_ = Clock::now();
  bool is_writable_ = true;
  bool has_driver_fault_ = false;
  std::set<std::pair<std::string, std::string>> stored_faults_;  // UUID and detail
  std::optional<ActiveRunRecord> active_record_;
  std::vector<gpu::ActiveJobMarker> job_markers_;
  std::optional<std::map<std::string, int>> earlier_fingerprints_;
};

}  // namespace cuwarden::supervise
