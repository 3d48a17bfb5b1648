#include "supervise/monitor/reporter.h"

#include <algorithm>
#include <format>
#include <set>

#include "base/text.h"
#include "diagnose/diagnose.h"
#include "diagnose/queries/coverage.h"
#include "diagnose/queries/sanitizer_coverage.h"
#include "diagnose/queries/suppressions.h"
#include "diagnose/queries/verification_summary.h"
#include "finding/formatting.h"
#include "incident/store/store.h"
#include "report/report.h"
#include "supervise/monitor/cumulative_report.h"
#include "supervise/monitor/output_directory.h"
#include "supervise/monitor/report_events.h"
#include "supervise/process/log.h"

namespace cuwarden::supervise {
namespace {

constexpr Duration kInventoryTimeout = 300ms;
constexpr Duration kLateInventoryTimeout = 5s;
constexpr size_t kMaxDetailedAccesses = 5;  // after which a report of further ones is one line

incident::GpuEvidence& find_or_add_gpu_evidence(incident::Machine& machine, const std::string& uuid) {
  const auto found = std::ranges::find(machine.gpus, uuid, [](const auto& evidence) { return evidence.gpu.uuid; });
  return found != machine.gpus.end() ? *found : machine.gpus.emplace_back(gpu::Gpu{.index = -1, .uuid = uuid});
}

// Returns the GPUs that the error findings name, or `used_uuids` if they name none.
std::vector<std::string> select_gpus_to_test(const finding::Report& report,
                                             const std::vector<std::string>& used_uuids) {
  std::set<std::string> error_uuids;
  for (const finding::Finding& finding : report.findings) {
    if (finding.severity == finding::Severity::error && finding.gpu && !finding.gpu->uuid.empty())
      error_uuids.insert(finding.gpu->uuid);
  }
  return error_uuids.empty() ? used_uuids : std::vector(error_uuids.begin(), error_uuids.end());
}

std::string format_explain_hint(const fs::path& incident_directory) {
  return incident_directory.empty() ? "" : ": cuwarden explain " + quote_for_shell(incident_directory.native());
}

}  // namespace

std::future<gpu::Inventory> start_inventory_query() {
  return std::async(std::launch::async, gpu::list_gpus, gpu::Detail::processes, kInventoryTimeout);
}

void Reporter::add_machine_info(incident::Incident& incident, const gpu::Inventory& inventory) {
  incident.machine.driver_version = inventory.driver_version;
  for (const gpu::Gpu& gpu : inventory.gpus) {
    incident::GpuEvidence& evidence = find_or_add_gpu_evidence(incident.machine, gpu.uuid);
    evidence.gpu = gpu;
    // Load once, before this run adds its own faults.
    if (!earlier_faults_.contains(gpu.uuid)) {
      auto& faults = earlier_faults_[gpu.uuid];
      run_best_effort("cannot load the GPU's earlier faults", [&] { faults = gpu::load_history(gpu.uuid).faults; });
    }
    evidence.earlier_faults = earlier_faults_[gpu.uuid];
  }
}

void Reporter::save_incident() {
  if (!can_save_) return;
  can_save_ = run_best_effort("the incident was not saved", [&] {
    if (incident_->directory.empty() && window_.directory.empty()) {
      window_.directory = !options_.output_directory.empty() && !cumulative_report_.has_error()
                              ? options_.output_directory
                              : incident::create_incident_directory();
      back_up_external_file(window_.directory / incident::kIncidentFile);
    }
    incident::save_incident(*incident_,
                            incident_->directory.empty() ? window_.directory : fs::path(incident_->directory));
  });
}

// Prints at most one line for an incident whose findings have all been printed.
void Reporter::report_repeated_failure(const finding::Finding& first, bool is_new_fault, bool is_same_window) {
  const std::string explain_hint = format_explain_hint(incident_->directory);
  if (incident_->job.trigger == incident::Trigger::hang) {
    log_message("the job then hung" + explain_hint);
  } else if (is_new_fault) {
    log_message(std::format("the {} then caused a GPU fault{}", first.summary, explain_hint));
  } else if (!is_same_window) {
    log_message("again, " + first.summary + explain_hint);
  } else if (!std::exchange(window_.has_reported_more_failures, true)) {
    log_message("additional processes failed" + explain_hint);
  }
}

// `report` has only the findings that were just added to the cumulative report.
void Reporter::print_new_findings(finding::Report report) {
  const size_t earlier_count = cumulative_report_.findings.size() - report.findings.size();
  // An adapter shows each report by itself, under a test or a notebook cell.
  if (earlier_count >= kMaxDetailedAccesses && options_.event_fd < 0 && !is_footer_pending_ &&
      incident_->job.trigger == incident::Trigger::ended &&
      std::ranges::all_of(report.findings, &finding::Finding::is_from_sanitizer)) {
    const size_t other_count = report.findings.size() - 1;
    return log_message(std::format("also {}{}{}", finding::format_summary_with_line(report.findings.front()),
                                   other_count != 0 ? std::format(", and {} more", other_count) : "",
                                   format_explain_hint(incident_->directory)));
  }
  if (is_footer_pending_) {
    report.notes.clear();
    report.next_command.clear();
  }
  printed_notes_.insert(report.notes.begin(), report.notes.end());
  print_to_stderr(report::render_text(report));
}

// The agent updates the count of an access in place, so `incident` may be newer without having a new finding.
void Reporter::refresh_access_counts(incident::Incident incident) {
  const bool has_fault_evidence = incident_->job.trigger != incident::Trigger::ended;
  if (!incident.job.sanitizer || has_fault_evidence) return;
  incident_ = std::move(incident);
  save_incident();
  merge_report(cumulative_report_, diagnose::diagnose_incident(*incident_));
}

std::string Reporter::publish_incident(incident::Incident incident, std::future<gpu::Inventory> inventory) {
  if (!inventory.valid()) {
    finding::Report preliminary_report = diagnose::diagnose_incident(incident);
    suppressed_fingerprints_.merge(preliminary_report.suppressed_fingerprints);
    if (preliminary_report.findings.empty()) return "";
  }
  incident.job.working_directory = options_.reported_directory;
  add_machine_info(incident, (inventory.valid() ? std::move(inventory) : start_inventory_query()).get());
  const bool is_same_window = !window_.directory.empty();
  for (size_t i = 0; is_same_window && i < incident_->machine.gpus.size(); ++i) {
    const incident::GpuEvidence& earlier = incident_->machine.gpus[i];
    find_or_add_gpu_evidence(incident.machine, earlier.gpu.uuid).test = earlier.test;
  }
  finding::Report report = diagnose::diagnose_incident(incident);
  const auto is_reported = [&](const finding::Finding& finding) { return has_finding(cumulative_report_, finding); };
  const bool is_final = incident.job.trigger == incident::Trigger::ended;
  suppressed_fingerprints_.merge(report.suppressed_fingerprints);
  if (report.findings.empty()) return "";
  if (is_final && std::ranges::all_of(report.findings, is_reported)) {
    if (is_same_window) refresh_access_counts(std::move(incident));
    return "";
  }

  incident_ = std::move(incident);
  save_incident();
  report = diagnose::diagnose_incident(*incident_);
  const std::string full_text = report::render_text(report);
  const std::vector<std::string> candidate_uuids = select_gpus_to_test(report, run_recorder_.get_run().outcome.gpus);
  const bool needs_self_test = !is_final && report.has_error() && options_.test_gpus && !self_test_ &&
                               !candidate_uuids.empty() && (!is_same_window || !has_tested_gpus_);
  const finding::Finding first = report.findings[finding::get_failure_index(report.findings)];
  const bool is_new_fault = !first.get_fault_fingerprint().empty() &&
                            !std::ranges::contains(cumulative_report_.findings, first.get_fault_fingerprint(),
                                                   &finding::Finding::get_fault_fingerprint);
  const bool has_error = report.has_error();

  report.findings = merge_report(cumulative_report_, report);
  if (report.findings.empty()) {
    report_repeated_failure(first, is_new_fault && is_same_window, is_same_window);
  } else {
    is_footer_pending_ = needs_self_test || self_test_ || needs_final_self_test_;
    print_new_findings(report);
  }
  write_report_json(options_.output_directory, cumulative_report_);
  write_report_event(options_.event_fd, is_footer_pending_ ? ReportEvent::pending : ReportEvent::complete, has_error);
  if (!is_final && (is_new_fault || !report.findings.empty()))
    run_recorder_.record_fault(is_new_fault ? first : report.findings[finding::get_failure_index(report.findings)]);
  if (needs_self_test) uuids_to_test_ = candidate_uuids;
  return full_text;
}

void Reporter::record_job_end(const trace::VerificationCounters& verification) {
  if (incident_) incident_->job.verified = verification;
  if (std::exchange(needs_final_self_test_, false) && incident_ && !self_test_) {
    uuids_to_test_ = select_gpus_to_test(cumulative_report_, run_recorder_.get_run().outcome.gpus);
  }
}

bool Reporter::poll_self_test() {
  if (!uuids_to_test_.empty()) self_test_.emplace(std::exchange(uuids_to_test_, {}));
  if (!self_test_ || !self_test_->poll_status()) return self_test_.has_value();
  const std::vector<selftest::Result> results = self_test_->get_results();
  self_test_.reset();
  if (incident_->machine.driver_version.empty())
    add_machine_info(*incident_, gpu::list_gpus(gpu::Detail::processes, kLateInventoryTimeout));
  for (const selftest::Result& result : results) {
    find_or_add_gpu_evidence(incident_->machine, result.uuid).test = make_test_record(result);
    is_footer_pending_ |= result.verdict == selftest::Verdict::fail;
  }
  has_tested_gpus_ = std::ranges::count(results, selftest::Verdict::untested, &selftest::Result::verdict) == 0;
  save_incident();
  finish_self_test();
  return false;
}

void Reporter::finish_self_test() {
  self_test_.reset();
  if (!incident_) return;
  finding::Report report = diagnose::diagnose_incident(*incident_);
  report.findings = merge_report(cumulative_report_, report);
  write_report_json(options_.output_directory, cumulative_report_);
  if (!std::exchange(is_footer_pending_, false)) return;
  printed_notes_.insert(report.notes.begin(), report.notes.end());
  print_to_stderr(report.findings.empty() ? report::render_closing_text(report) : report::render_text(report));
  write_report_event(options_.event_fd, ReportEvent::complete, cumulative_report_.has_error());
}

// Reports are printed while the job runs, so their notes may have earlier totals.
void Reporter::report_sanitizer_totals(const incident::Job& job) {
  const auto report_total = [&](const std::string& line) {
    if (!std::ranges::contains(cumulative_report_.notes, line)) cumulative_report_.notes.push_back(line);
    if (!printed_notes_.contains(line)) log_message(line);
  };
  if (job.sanitizer) {
    cumulative_report_.sanitizer = diagnose::build_sanitizer_summary(*job.sanitizer);
    if (const auto line = diagnose::describe_sanitizer_coverage(job.sanitizer->counters)) report_total(*line);
  }
  // An access that later faulted is reported despite its rule.
  for (const finding::Finding& finding : cumulative_report_.findings)
    suppressed_fingerprints_.erase(finding.fingerprint);
  cumulative_report_.suppressed_fingerprints = suppressed_fingerprints_;
  if (!suppressed_fingerprints_.empty())
    report_total(diagnose::format_suppressed_count(suppressed_fingerprints_.size()));
}

void Reporter::finish_report(const incident::Job& job, std::vector<incident::Xid> xids,
                             const trace::Coverage& coverage) {
  if (incident_) {
    incident_->machine.xids = std::move(xids);
    incident_->job.exit = job.exit;
    incident_->job.sanitizer = job.sanitizer;
    if (incident_->job.trigger == incident::Trigger::fault) incident_->job.trigger = incident::Trigger::ended;
    save_incident();
    finish_self_test();
  }
  cumulative_report_.command = job.command;
  cumulative_report_.verification = diagnose::build_verification_summary(job.verified);
  if (job.guarded) cumulative_report_.guard = coverage.guard;
  for (const std::string& line : diagnose::describe_partial_coverage(coverage)) {
    // The report of an error has the coverage among its notes, and must end with its next command.
    if (cumulative_report_.has_error() || std::ranges::count(cumulative_report_.notes, line) != 0) continue;
    log_message(cumulative_report_.notes.emplace_back(line));
  }
  report_sanitizer_totals(job);
  if (job.exit && job.exit->signal == 0) cumulative_report_.exit_code = job.exit->code;
  if (job.exit && job.exit->signal != 0) cumulative_report_.signal = job.exit->signal;
  write_report_json(options_.output_directory, cumulative_report_);
}

}  // namespace cuwarden::supervise
