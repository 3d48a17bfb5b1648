#include "diagnose/queries/process_context.h"

#include <algorithm>
#include <format>

#include "finding/formatting.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {

const incident::JobProcess* ProcessContext::find_job_process() const {
  const auto found = std::ranges::find(incident.job.processes, process.pid, &incident::JobProcess::pid);
  return found == incident.job.processes.end() ? nullptr : &*found;
}

const trace::Context* ProcessContext::find_device_info(trace::Id id) const {
  const auto& devices = process.contexts;
  if (const auto found = std::ranges::find(devices, id, &trace::Context::id); found != devices.end()) return &*found;
  const auto is_same_gpu = [&](const trace::Context& device) { return device.uuid == devices.front().uuid; };
  return !devices.empty() && std::ranges::all_of(devices, is_same_gpu) ? &devices.front() : nullptr;
}

std::optional<Gpu> ProcessContext::find_gpu(trace::Id context_id) const {
  const trace::Context* found = find_device_info(context_id);
  if (found == nullptr) return std::nullopt;
  Gpu gpu{.name = std::string(found->name.get_view()),
          .pci = gpu::normalize_pci_address(found->pci.get_view()),
          .uuid = gpu::format_uuid(found->uuid.data())};
  if (const incident::GpuEvidence* evidence = find_gpu_evidence(incident.machine, gpu))
    gpu.index = get_gpu_identity(evidence->gpu).index;
  return gpu;
}

bool ProcessContext::has_failed() const {
  const incident::Job& job = incident.job;
  if (job.interrupted || !job.exit || !job.exit->is_failure()) return false;
  const incident::JobProcess* job_process = find_job_process();
  return job_process == nullptr || !job_process->exit || job_process->exit->is_failure();
}

Finding ProcessContext::create_finding(Kind kind, Severity severity, trace::Id context_id, uint64_t time) const {
  Finding finding{.kind = kind, .severity = severity, .gpu = find_gpu(context_id)};
  if (process.pid != 0) finding.pid = process.pid;
  if (const incident::JobProcess* job_process = find_job_process()) finding.rank = job_process->rank;
  if (incident.begin != 0 && time > incident.begin) finding.elapsed_time = compute_duration(incident.begin, time);
  return finding;
}

Gpu get_gpu_identity(const gpu::Gpu& gpu) {
  return {gpu.index >= 0 ? std::optional(gpu.index) : std::nullopt, gpu.name, gpu.pci, gpu.uuid};
}

const incident::GpuEvidence* find_gpu_evidence(const incident::Machine& machine, const std::optional<Gpu>& gpu) {
  if (!gpu) return nullptr;
  // A MIG instance has its own UUID, and the PCI address of its physical GPU.
  const auto found = std::ranges::find_if(machine.gpus, [&](const incident::GpuEvidence& candidate) {
    return (!gpu->uuid.empty() && candidate.gpu.uuid == gpu->uuid) ||
           (!gpu->pci.empty() && candidate.gpu.pci == gpu->pci);
  });
  return found == machine.gpus.end() ? nullptr : &*found;
}

std::chrono::nanoseconds compute_duration(uint64_t start_time, uint64_t end_time) {
  return std::chrono::nanoseconds(end_time > start_time ? std::min<uint64_t>(end_time - start_time, INT64_MAX) : 0);
}

void set_kernel(Finding& finding, std::string_view symbol) {
  finding.kernel = symbols::get_unqualified_name(symbol);
  finding.signature = symbols::demangle_symbol(symbol);
}

}  // namespace cuwarden::diagnose
