// Turns incidents into output: the text report, the incident directory, report.json, and the GPU's self-test.
//
// A failure tends to propagate through a job's processes, so all faults within one incident window are saved in the
// same incident, and no finding is printed twice.
#pragma once

#include <future>
#include <set>

#include "finding/finding.h"
#include "gpu/device/inventory.h"
#include "incident/model/incident.h"
#include "selftest/runner.h"
#include "supervise/history/run_recorder.h"

namespace cuwarden::supervise {

// Queries NVML asynchronously with a short timeout, so that an unresponsive GPU cannot delay a report.
std::future<gpu::Inventory> start_inventory_query();

class Reporter {
 public:
  Reporter(const Options& options, RunRecorder& run_recorder) : options_(options), run_recorder_(run_recorder) {}

  // Saves the incident and prints its new findings. Returns the text of the full report, which is empty without
  // findings.
  std::string publish_incident(incident::Incident incident, std::future<gpu::Inventory> inventory);
  void close_incident_window() { window_ = {}; }

  // The self-test that follows a fault or hang.

  int get_self_test_fd() const { return self_test_ ? self_test_->get_fd() : -1; }
  bool poll_self_test();  // starts it if one is due; returns true while it runs
  bool has_tested_gpus() const { return has_tested_gpus_; }

  // Requests a self-test that starts only after record_job_end().
  void request_final_self_test() { needs_final_self_test_ = options_.test_gpus; }
  void record_job_end(const trace::VerificationCounters& verification);

  // Completes the last incident and report.json after the job has exited. Prints `coverage` where it is partial.
  void finish_report(const incident::Job& job, std::vector<incident::Xid> xids, const trace::Coverage& coverage);

  // Returns every finding so far, without duplicates.
  const finding::Report& get_cumulative_report() const { return cumulative_report_; }

 private:
  struct IncidentWindow {
    fs::path directory;  // of its incident; empty until one is saved
    bool has_reported_more_failures = false;
  };

  void add_machine_info(incident::Incident& incident, const gpu::Inventory& inventory);
  void save_incident();
  void finish_self_test();
  void report_repeated_failure(const finding::Finding& first, bool is_new_fault, bool is_same_window);
  void print_new_findings(finding::Report report);
  void refresh_access_counts(incident::Incident incident);
  void report_sanitizer_totals(const incident::Job& job);

  const Options& options_;
  RunRecorder& run_recorder_;
  std::optional<incident::Incident> incident_;
  IncidentWindow window_;
  finding::Report cumulative_report_;
  std::map<std::string, std::vector<gpu::FaultRecord>> earlier_faults_;
  std::set<std::string> suppressed_fingerprints_;
  std::set<std::string> printed_notes_;
  std::vector<std::string> uuids_to_test_;
  std::optional<selftest::TestRunner> self_test_;
  bool has_tested_gpus_ = false;
  bool needs_final_self_test_ = false;
  bool is_footer_pending_ = false;  // the report's notes and next command follow the self-test
  bool can_save_ = true;
};

}  // namespace cuwarden::supervise
