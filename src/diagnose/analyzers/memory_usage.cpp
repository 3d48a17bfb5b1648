#include <algorithm>
#include <format>
#include <ranges>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/buffers.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"

namespace cuwarden::diagnose {
namespace {

const trace::FailedCall* find_last_allocation_failure(const incident::Process& process) {
  auto failures = process.failures | std::views::reverse;
  const auto found = std::ranges::find(failures, incident::kOutOfMemoryError, &trace::FailedCall::error);
  return found == failures.end() ? nullptr : &*found;
}

MemoryConsumer build_memory_consumer(const ProcessContext& process_context, const incident::CallSite& site) {
  return {.bytes = site.bytes,
          .allocation_count = site.allocation_count,
          .slab_owner = find_slab_owner(process_context, site.stack, site.bytes, site.kind),
          .allocated_at = get_user_frames(process_context, site.stack)};
}

std::string format_innermost_frame(const Frames& frames) {
  return frames.empty() ? "" : format_frame_label(frames.front());
}

bool is_context_on_gpu(const ProcessContext& process_context, trace::Id context, const std::optional<Gpu>& gpu) {
  const std::optional<Gpu> context_gpu = process_context.find_gpu(context);
  return !context_gpu || !gpu || context_gpu->uuid == gpu->uuid;
}

// Stacks that differ only below the user's own line count as one call site.
std::vector<MemoryConsumer> list_call_site_consumers(const ProcessContext& process_context,
                                                     const std::optional<Gpu>& gpu) {
  std::vector<MemoryConsumer> consumers;
  for (const incident::CallSite& site : process_context.process.call_sites) {
    if (!is_context_on_gpu(process_context, site.context, gpu)) continue;
    MemoryConsumer consumer = build_memory_consumer(process_context, site);
    const auto duplicate = std::ranges::find_if(consumers, [&](const MemoryConsumer& candidate) {
      return candidate.slab_owner == consumer.slab_owner &&
             format_innermost_frame(candidate.allocated_at) == format_innermost_frame(consumer.allocated_at);
    });
    if (duplicate == consumers.end()) {
      consumers.push_back(std::move(consumer));
      continue;
    }
    duplicate->bytes += consumer.bytes;
    duplicate->allocation_count += consumer.allocation_count;
    duplicate->allocated_at.erase(std::ranges::mismatch(duplicate->allocated_at, consumer.allocated_at, {},
                                                        format_frame_location, format_frame_location)
                                      .in1,
                                  duplicate->allocated_at.end());
  }
  return consumers;
}

std::vector<MemoryConsumer> list_process_consumers(const ProcessContext& process_context,
                                                   const std::optional<Gpu>& gpu) {
  std::vector<MemoryConsumer> consumers;
  for (const incident::Process& process : process_context.incident.processes) {
    if (&process == &process_context.process) continue;
    MemoryConsumer consumer{.pid = process.pid, .command = get_base_name(process.executable) + ", of this job"};
    for (const incident::CallSite& site : process.call_sites) {
      if (is_context_on_gpu({process_context.incident, process}, site.context, gpu)) consumer.bytes += site.bytes;
    }
    if (consumer.bytes > 0) consumers.push_back(std::move(consumer));
  }
  const incident::GpuEvidence* evidence = find_gpu_evidence(process_context.incident.machine, gpu);
  if (evidence == nullptr) return consumers;
  for (const gpu::GpuProcess& gpu_process : evidence->gpu.processes) {
    if (!gpu_process.memory ||
        std::ranges::contains(process_context.incident.processes, gpu_process.pid, &incident::Process::pid))
      continue;
    const std::string description =
        join_nonempty({gpu_process.name, gpu_process.user, gpu_process.stopped ? "stopped" : "",
                       gpu_process.orphaned ? "orphaned" : ""},
                      ", ");
    consumers.push_back({.bytes = *gpu_process.memory, .pid = gpu_process.pid, .command = description});
  }
  return consumers;
}

uint64_t sum_bytes(const auto& items) {
  uint64_t bytes = 0;
  for (const auto& item : items) bytes += item.bytes;
  return bytes;
}

uint64_t get_last_activity_time(const incident::Process& process) {
  if (const trace::FailedCall* failure = find_last_allocation_failure(process)) return failure->time;
  uint64_t time = process.operations.empty() ? 0 : process.operations.back().time;
  for (const incident::CallSite& site : process.call_sites) time = std::max(time, site.last_time);
  return time;
}

// Initialization also allocates many buffers from one line, but it is brief and it stops.
bool is_probable_leak(const ProcessContext& process_context, const incident::CallSite& site) {
  constexpr uint64_t kMinLeakAllocationCount = 16;
  constexpr uint64_t kMinLeakBytes = 8 << 20;
  const auto duration = compute_duration(site.first_time, site.last_time);
  const bool is_still_allocating =
      compute_duration(site.last_time, get_last_activity_time(process_context.process)) <= duration / 4;
  const bool is_long_running =
      duration >= std::chrono::seconds(1) ||
      (find_last_allocation_failure(process_context.process) != nullptr && process_context.has_failed());
  return site.allocation_count >= kMinLeakAllocationCount && site.bytes >= kMinLeakBytes && !site.ever_freed &&
         is_still_allocating && is_long_running && !find_slab_owner(process_context, site.stack, site.bytes, site.kind);
}

}  // namespace

std::optional<Finding> find_out_of_memory(const ProcessContext& process_context) {
  const incident::Process& process = process_context.process;
  const trace::FailedCall* failure = find_last_allocation_failure(process);
  if (failure == nullptr || (!process_context.has_failed() && process.fault_time == 0)) return std::nullopt;
  constexpr int kMaxCleanupOperations = 16;
  const auto is_later = [&](const trace::OperationRecord& record) { return record.time > failure->time; };
  const bool has_continued = std::ranges::count_if(process.operations, is_later) > kMaxCleanupOperations;
  if (has_continued && process.fault_time != 0) return std::nullopt;
  Finding finding = process_context.create_finding(
      Kind::out_of_memory, has_continued ? Severity::warning : Severity::error, failure->context, failure->time);
  finding.summary = has_continued ? "an earlier allocation failed, and the program continued" : "out of GPU memory";
  finding.error = failure->error;
  finding.called_at = get_user_frames(process_context, failure->stack);
  std::vector<MemoryConsumer> consumers = list_call_site_consumers(process_context, finding.gpu);

  const std::string_view call = failure->call.get_view();
  const bool is_host_allocation = call.contains("Host");
  if (is_host_allocation && !has_continued) finding.summary = "out of pinned host memory";
  finding.details.push_back(
      std::format("{} could not get {}.", call, failure->bytes != 0 ? format_bytes(failure->bytes) : "memory"));
  const bool has_all_call_sites = sum_bytes(process.call_sites) == process.gpu_bytes && !process.truncated;
  const trace::Context* context = process_context.find_device_info(failure->context);
  finding.details.push_back(std::format(
      "This process held {}{}{}.", has_all_call_sites ? "" : "at least ", format_bytes(sum_bytes(consumers)),
      context != nullptr ? " of the GPU's " + format_bytes(context->total_memory) : ""));
  if (!has_all_call_sites) finding.mark_inferred(InferredField::memory_consumers);
  std::ranges::move(list_process_consumers(process_context, finding.gpu), std::back_inserter(consumers));
  std::ranges::stable_sort(consumers, std::greater{}, &MemoryConsumer::bytes);
  finding.kind_details = MemoryUsageDetails{std::move(consumers)};
  finding.fingerprint =
      compute_fingerprint("out-of-memory " + fingerprint_key::format_call_site(finding.called_at), finding);
  return finding;
}

std::optional<Finding> find_leak(const ProcessContext& process_context) {
  const auto& sites = process_context.process.call_sites;
  const auto site = std::ranges::find_if(
      sites, [&](const incident::CallSite& call_site) { return is_probable_leak(process_context, call_site); });
  if (site == sites.end()) return std::nullopt;
  Finding finding = process_context.create_finding(Kind::leak, Severity::note, site->context, 0);
  const MemoryConsumer consumer = build_memory_consumer(process_context, *site);
  finding.kind_details = MemoryUsageDetails{{consumer}};
  const std::string line = format_innermost_frame(consumer.allocated_at);
  finding.summary =
      std::format("a likely leak of {}{}", format_bytes(site->bytes), line.empty() ? "" : ", allocated at " + line);
  finding.details.push_back(std::format("One call site made {} over {}, and none was freed.",
                                        format_quantity(site->allocation_count, "allocation"),
                                        format_duration(compute_duration(site->first_time, site->last_time))));
  finding.fingerprint =
      compute_fingerprint("leak " + fingerprint_key::format_call_site(consumer.allocated_at), finding);
  return finding;
}

}  // namespace cuwarden::diagnose
