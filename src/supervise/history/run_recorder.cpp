#include "supervise/history/run_recorder.h"

#include <algorithm>

#include "gpu/health/health_report.h"
#include "supervise/process/log.h"

namespace cuwarden::supervise {

void RunRecorder::try_write(const std::function<void()>& step) {
  if (is_writable_)
    is_writable_ =
        run_best_effort("cannot write the run history (set CUWARDEN_STATE_DIR to a writable directory)", step);
}

void RunRecorder::update_active_record() {
  if (!options_.record_history) return;
  run_.elapsed_seconds = get_elapsed_time() / 1.0s;
  try_write([&] {
    if (!active_record_) active_record_.emplace();
    active_record_->append_run(run_);
  });
}

void RunRecorder::record_cuda_use() {
  update_active_record();
  // Archive them now, so that an older run does not later appear as the latest incident.
  if (active_record_) archive_unfinished_runs();
}

bool RunRecorder::record_gpu(const trace::Context& device) {
  const std::string uuid = gpu::format_uuid(device.uuid.data());
  if (std::ranges::count(run_.outcome.gpus, uuid) > 0) return false;
  run_.outcome.gpus.push_back(uuid);
  run_.gpu_addresses.push_back(gpu::normalize_pci_address(device.pci.get_view()));
  try_write([&] { job_markers_.emplace_back(uuid, get_program_name()); });
  if (active_record_) update_active_record();
  return true;
}

void RunRecorder::record_stall(const std::string& kernel) {
  if (std::exchange(run_.last_kernel, kernel) != kernel) update_active_record();
}

void RunRecorder::record_fault(const finding::Finding& finding) {
  if (!finding.gpu || finding.gpu->uuid.empty() || finding.severity != finding::Severity::error) return;
  // Not through try_write(): one GPU's corrupted history must not disable the run history.
  if (!is_writable_) return;
  run_best_effort("cannot record the fault in the GPU's history", [&] {
    gpu::record_fault(finding.gpu->uuid,
                      {get_program_name(), finding.fingerprint, std::string(to_string(finding.kind))});
  });
}

void RunRecorder::record_xids(const std::vector<gpu::XidEvent>& events) {
  for (const gpu::XidEvent& event : events) {
    if (event.meaning.action < gpu::Action::reset_gpu) continue;
    std::set<std::string> uuids;
    for (size_t i = 0; i < run_.outcome.gpus.size(); ++i) {
      if (is_machine_wide(event) || event.pci == run_.gpu_addresses[i]) uuids.insert(run_.outcome.gpus[i]);
    }
    has_driver_fault_ |= !uuids.empty();
    if (uuids.empty() && !event.uuid.empty()) uuids.insert(event.uuid);
    for (const std::string& uuid : uuids) {
      if (!stored_faults_.emplace(uuid, format_xid_label(event)).second) continue;
      run_best_effort("cannot quarantine the GPU", [&] { gpu::record_driver_fault(uuid, event); });
    }
  }
}

void RunRecorder::add_history(incident::Job& job, const EnvironmentVersions& versions) {
  run_.versions = versions;
  try {
    if (!earlier_fingerprints_) {
      earlier_fingerprints_.emplace();
      for (const RunRecord& run : load_runs()) {
        if (!run.outcome.fingerprint.empty()) ++(*earlier_fingerprints_)[run.outcome.fingerprint];
      }
    }
    job.earlier_fingerprints = *earlier_fingerprints_;
    job.changes = list_changes_since_success(run_);
  } catch (const std::exception& error) {
    job.notes.push_back(std::string("Earlier runs were not compared: ") + error.what() + ".");
  }
}

void RunRecorder::finish_run(const Outcome& outcome, const EnvironmentVersions& versions, bool was_killed) {
  for (gpu::ActiveJobMarker& marker : job_markers_) {
    if (!was_killed) marker.mark_finished();
  }
  job_markers_.clear();
  active_record_.reset();
  if (!options_.record_history) return;
  run_.elapsed_seconds = std::chrono::floor<std::chrono::milliseconds>(get_elapsed_time()) / 1.0s;
  run_.outcome = outcome;
  run_.versions = versions;
  run_.last_kernel.clear();
  try_write([&] { append_run_to_history(run_); });
}

}  // namespace cuwarden::supervise
