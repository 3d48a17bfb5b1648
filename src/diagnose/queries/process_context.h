// One process of an incident, and helpers that set the common fields of its findings.
#pragma once

#include "diagnose/queries/finding_types.h"
#include "incident/model/incident.h"

namespace cuwarden::diagnose {

struct ProcessContext {
  const incident::Incident& incident;
  const incident::Process& process;

  const incident::JobProcess* find_job_process() const;
  // For an unknown `id`, returns the process's GPU if it has only one.
  const trace::Context* find_device_info(trace::Id id) const;
  std::optional<Gpu> find_gpu(trace::Id context_id) const;
  bool has_failed() const;  // the process, or else the job

  // Returns a finding with its process, GPU and time set.
  Finding create_finding(Kind kind, Severity severity, trace::Id context_id, uint64_t time) const;
};

// Returns a finding for each of the agent's diagnostics of type `DiagnosticType`.
template <class DiagnosticType>
std::vector<Finding> convert_diagnostics(const ProcessContext& process_context,
                                         Finding (*convert)(const ProcessContext&, const DiagnosticType&)) {
  std::vector<Finding> findings;
  for (const trace::Diagnostic& diagnostic : process_context.process.diagnostics) {
    if (const auto* matching = std::get_if<DiagnosticType>(&diagnostic))
      findings.push_back(convert(process_context, *matching));
  }
  return findings;
}

Gpu get_gpu_identity(const gpu::Gpu& gpu);
const incident::GpuEvidence* find_gpu_evidence(const incident::Machine& machine, const std::optional<Gpu>& gpu);

std::chrono::nanoseconds compute_duration(uint64_t start_time, uint64_t end_time);  // never negative

void set_kernel(Finding& finding, std::string_view symbol);

}  // namespace cuwarden::diagnose
