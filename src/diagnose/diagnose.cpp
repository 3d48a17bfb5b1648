#include "diagnose/diagnose.h"

#include <algorithm>
#include <cstring>
#include <format>
#include <ranges>

#include "base/secrets.h"
#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/frames.h"
#include "diagnose/queries/sanitizer_coverage.h"
#include "diagnose/queries/suppressions.h"
#include "diagnose/queries/verification_summary.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"

namespace cuwarden::diagnose {
namespace {

using incident::Incident;
using incident::Trigger;

bool is_bare_dump(const Incident& incident) {
  return incident.processes.size() == 1 && incident.processes.front().pid == 0;
}

void append_findings(std::vector<Finding>& findings, std::optional<Finding> finding) {
  if (finding) findings.push_back(std::move(*finding));
}

void append_findings(std::vector<Finding>& findings, std::vector<Finding> new_findings) {
  std::ranges::move(new_findings, std::back_inserter(findings));
}

// The processes are sorted by fault time. The first fault usually causes the others.
std::optional<Finding> find_first_fault(const Incident& incident) {
  std::optional<Finding> first;
  for (const incident::Process& process : incident.processes) {
    std::optional<Finding> fault = find_fault({incident, process});
    if (fault && first) {
      const std::string kernel_text = fault->kernel.empty()            ? ""
                                      : fault->kernel == first->kernel ? " in the same kernel"
                                                                       : " in kernel " + fault->kernel;
      first->related_processes.push_back({process.pid, fault->rank, "faulted later" + kernel_text});
    } else if (fault) {
      first = std::move(fault);
    }
  }
  return first;
}

void add_other_failures(const Incident& incident, Finding& finding) {
  if (incident.processes.size() < 2) return;
  for (const incident::JobProcess& job_process : incident.job.processes) {
    const bool used_cuda =
        job_process.rank || std::ranges::contains(incident.processes, job_process.pid, &incident::Process::pid);
    const bool is_reported = job_process.pid == finding.pid ||
                             std::ranges::contains(finding.related_processes, job_process.pid, &RelatedProcess::pid);
    if (is_reported || !used_cuda || !job_process.exit || !job_process.exit->is_failure()) continue;
    std::string status_text =
        job_process.exit->signal != 0
            ? std::format("died of signal {} ({})", job_process.exit->signal, strsignal(job_process.exit->signal))
            : std::format("exited with status {}", job_process.exit->code);
    finding.related_processes.push_back(
        {job_process.pid, job_process.rank,
         job_process.terminated_by_supervisor ? "terminated by cuwarden" : std::move(status_text)});
  }
}

// Ranks that run the same program produce the same findings.
void merge_duplicate_findings(std::vector<Finding>& findings, std::vector<Finding> new_findings) {
  std::ranges::stable_sort(new_findings, {}, [](const Finding& candidate) {
    return std::pair(candidate.severity != Severity::error, candidate.elapsed_time);
  });
  for (Finding& finding : new_findings) {
    const Buffer* buffer = finding.find_buffer();
    const auto duplicate = std::ranges::find_if(findings, [&](const Finding& candidate) {
      const bool is_same_stale_graph = candidate.kind == Kind::use_after_free && candidate.kernel == finding.kernel;
      const Buffer* other_buffer = candidate.find_buffer();
      const bool is_same_buffer = candidate.pid == finding.pid && buffer != nullptr && other_buffer != nullptr &&
                                  other_buffer->address == buffer->address;
      return candidate.kind == finding.kind && (candidate.fingerprint == finding.fingerprint || is_same_buffer ||
                                                candidate.kind == Kind::out_of_memory || is_same_stale_graph);
    });
    if (duplicate == findings.end()) {
      findings.push_back(std::move(finding));
    } else if (duplicate->pid != finding.pid) {
      duplicate->related_processes.push_back({finding.pid.value_or(0), finding.rank, "the same"});
    }
  }
}

std::vector<Finding> collect_program_findings(const Incident& incident) {
  const Trigger trigger = incident.job.trigger;
  std::vector<Finding> findings;
  if (trigger == Trigger::unfinished) return {find_unfinished_run(incident)};
  std::optional<Finding> fault = find_first_fault(incident);
  std::vector<Finding> invalid_accesses = find_invalid_accesses(incident, fault);
  append_findings(findings, std::move(fault));
  if (findings.empty() && (is_bare_dump(incident) || (trigger != Trigger::ended && trigger != Trigger::fault))) {
    findings.push_back(find_hang(incident));
    if (trigger == Trigger::stall) return findings;
  }
  append_findings(findings, std::move(invalid_accesses));
  std::vector<Finding> secondary_findings;
  std::vector<Finding> leaks;
  for (const incident::Process& process : incident.processes) {
    const ProcessContext process_context{incident, process};
    append_findings(secondary_findings, find_corrupted_canaries(process_context));
    append_findings(secondary_findings, find_out_of_memory(process_context));
    append_findings(secondary_findings, find_failed_calls(process_context));
    append_findings(secondary_findings, find_stale_graphs(process_context));
    append_findings(secondary_findings, find_long_launches(process_context));
    append_findings(secondary_findings, find_nondeterminism(process_context));
    append_findings(leaks, find_leak(process_context));
  }
  merge_duplicate_findings(findings, std::move(secondary_findings));
  merge_duplicate_findings(findings, std::move(leaks));
  return findings;
}

void add_missing_evidence_notes(const Incident& incident, Report& report) {
  if (is_bare_dump(incident))
    report.notes.emplace_back("A dump alone does not show what was allocated or which host code launched the kernel.");
  for (const incident::JobProcess& job_process : incident.job.processes) {
    if (!job_process.untraced) continue;
    report.notes.push_back(std::format("{} ({}) used CUDA without passing through cuwarden, so it was not traced.",
                                       capitalize_text(format_process_label(job_process.pid, job_process.rank)),
                                       job_process.name));
    break;
  }
  if (std::ranges::any_of(incident.processes, &incident::Process::truncated)) {
    report.notes.emplace_back("The trace buffer is full, so some names, stacks or allocations are missing.");
  }
  if (std::ranges::any_of(incident.processes, [&](const incident::Process& process) {
        return is_missing_python_frames({incident, process});
      })) {
    report.notes.emplace_back("Python frames are missing: cuwarden reads those of CPython 3.8 to 3.15.");
  }
  if (std::ranges::any_of(incident.processes, &incident::Process::has_internal_error)) {
    report.notes.emplace_back(
        "cuwarden failed internally, probably for lack of host memory, so some calls went unrecorded.");
  }
  for (const incident::Process& process : incident.processes) {
    if (process.state && !process.state->corruption_message.empty())
      report.notes.push_back(process.state->corruption_message);
  }
}

void add_sanitizer_coverage(const Incident& incident, Report& report) {
  if (!incident.job.sanitizer) return;
  report.sanitizer = build_sanitizer_summary(*incident.job.sanitizer);
  if (auto line = describe_sanitizer_coverage(incident.job.sanitizer->counters))
    report.notes.push_back(std::move(*line));
  uint64_t omitted_count = 0;
  for (const incident::Process& process : incident.processes) omitted_count += process.omitted_access_count;
  if (omitted_count == 0) return;
  report.notes.push_back(
      std::format("The incident is full, and omits the invalid accesses of {}. To see those, select kernels with "
                  "--sanitize-kernels.",
                  format_quantity(omitted_count, "more instruction")));
}

void add_host_line_advice(Finding& finding) {
  if (!finding.launch || finding.launch->launched_at.empty() || !finding.library.empty()) return;
  if (std::ranges::none_of(finding.launch->launched_at, [](const Frame& frame) { return frame.line > 0; })) {
    finding.advice.emplace_back("For host lines, compile with -g.");
  }
}

}  // namespace

Report diagnose_incident(const Incident& incident) {
  const incident::Job& job = incident.job;
  Report report{.findings = collect_program_findings(incident),
                .command = mask_secrets(job.command),
                .process_count = incident.processes.size(),
                .incident_directory = incident.directory.string()};
  if (job.exit && job.exit->signal != 0) report.signal = job.exit->signal;
  if (job.exit && job.exit->signal == 0) report.exit_code = job.exit->code;
  apply_suppressions(report, job.suppressions);
  link_uninitialized_reads(report.findings);
  if (!report.findings.empty() && report.findings.front().severity == Severity::error)
    add_other_failures(incident, report.findings[get_failure_index(report.findings)]);
  add_hardware_findings(incident, report);
  if (!job.changes.empty())
    report.notes.push_back(
        std::format("Changed since this command last succeeded: {}.", join_nonempty(job.changes, "; ")));
  add_guard_counts(incident, report);
  add_missing_evidence_notes(incident, report);
  report.verification = build_verification_summary(job.verified);
  if (report.verification) report.notes.push_back(format_verification_summary(job.verified));
  add_sanitizer_coverage(incident, report);
  if (!report.suppressed_fingerprints.empty())
    report.notes.push_back(format_suppressed_count(report.suppressed_fingerprints.size()));
  report.notes.insert(report.notes.end(), job.notes.begin(), job.notes.end());
  if (report.findings.empty()) return report;
  add_host_line_advice(report.findings.front());
  add_timeline(incident, report);
  if (report.next_command.empty()) add_next_command(incident, report);
  return report;
}

}  // namespace cuwarden::diagnose
