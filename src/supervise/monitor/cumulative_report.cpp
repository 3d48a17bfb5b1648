#include "supervise/monitor/cumulative_report.h"

#include <algorithm>
#include <functional>

namespace cuwarden::supervise {
namespace {

std::string_view get_finding_key(const finding::Finding& finding) {
  return finding.fingerprint.empty() ? finding.summary : finding.fingerprint;
}

}  // namespace

bool has_finding(const finding::Report& report, const finding::Finding& finding) {
  return std::ranges::contains(report.findings, get_finding_key(finding), get_finding_key);
}

std::vector<finding::Finding> merge_report(finding::Report& cumulative, const finding::Report& report) {
  const bool is_same_incident = !cumulative.has_error() || cumulative.incident_directory == report.incident_directory;
  std::vector<finding::Finding> findings = std::move(cumulative.findings);
  std::vector<finding::Finding> new_findings;
  for (const finding::Finding& finding : report.findings) {
    // The fault may have been reported before the sanitizer's record of its cause arrived.
    if (const std::string_view fault = finding.get_fault_fingerprint(); !fault.empty())
      std::erase_if(findings, [&](const finding::Finding& earlier) { return earlier.fingerprint == fault; });
    const auto known = std::ranges::find(findings, get_finding_key(finding), get_finding_key);
    if (known == findings.end()) {
      findings.push_back(new_findings.emplace_back(finding));
    } else if (is_same_incident) {
      *known = finding;  // it may have new related processes
    }
  }
  if (is_same_incident) cumulative = report;
  // An earlier warning is not the root cause.
  std::ranges::stable_sort(findings, std::greater(), &finding::Finding::severity);
  finding::move_causes_first(findings);
  cumulative.findings = std::move(findings);
  return new_findings;
}

}  // namespace cuwarden::supervise
