#include <algorithm>
#include <format>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/address_classifier.h"
#include "diagnose/queries/cuda_errors.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {
namespace {

Kind get_finding_kind(FaultClass fault) {
  switch (fault) {
    case FaultClass::illegal_address: return Kind::illegal_address;
    case FaultClass::misaligned: return Kind::misaligned;
    case FaultClass::shared_out_of_bounds: return Kind::shared_out_of_bounds;
    case FaultClass::local_out_of_bounds: return Kind::out_of_bounds;
    case FaultClass::stack_overflow: return Kind::stack_overflow;
    case FaultClass::illegal_instruction: return Kind::illegal_instruction;
    case FaultClass::assertion: return Kind::assertion;
    case FaultClass::trap: return Kind::trap;
    case FaultClass::other: return Kind::launch_failed;
  }
  return Kind::launch_failed;
}

std::string format_fault_kind(const Finding& finding) {
  const std::string access = format_access_type(finding.get_access());
  switch (finding.kind) {
    case Kind::out_of_bounds: return "out-of-bounds " + access;
    case Kind::use_after_free: return access + " of freed memory";
    case Kind::null_pointer: return access + " through a null pointer";
    case Kind::host_pointer: return access + " through a host pointer";
    case Kind::illegal_address: return access + " at an illegal address";
    case Kind::misaligned: return "misaligned " + access;
    case Kind::shared_out_of_bounds: return std::format("out-of-bounds {} of shared memory", access);
    case Kind::uninitialized_read: {
      const bool is_shared = finding.get_details<FaultDetails>().space == trace::CheckedSpace::shared;
      return std::format("{} of uninitialized {}memory",
                         finding.get_access().type == AccessType::atomic ? "atomic update" : access,
                         is_shared ? "shared " : "");
    }
    case Kind::index_overflow: return "32-bit index overflow";
    case Kind::stack_overflow: return "stack overflow";
    case Kind::illegal_instruction: return "illegal instruction";
    case Kind::assertion: return "failed assertion";
    case Kind::trap: return "trap";
    case Kind::launch_timeout: return "launch timeout";
    default: return "GPU fault";
  }
}

void explain_global_access(Finding& finding, const ProcessContext& process_context, const FaultSite& site,
                           const std::vector<CandidateLaunch>& candidates) {
  const uint64_t time = process_context.process.fault_time != 0 ? process_context.process.fault_time : UINT64_MAX;
  const LaunchTimes launch_times = candidates.empty() ? LaunchTimes{time, time, process_context.process.fault_context}
                                                      : candidates.back().get_launch_times();
  const std::vector<Argument> no_arguments;
  const AddressClassification classification =
      classify_address(process_context, site, finding.launch ? finding.launch->arguments : no_arguments, launch_times);
  finding.kind = classification.kind;
  auto& fault = finding.get_details<FaultDetails>();
  fault.buffer = classification.buffer;
  if (classification.inferred) finding.mark_inferred(InferredField::kind);
  if (classification.buffer_inferred) finding.mark_inferred(InferredField::buffer);
  std::string sentence = describe_access(finding);
  if (!classification.location_text.empty()) {
    sentence += ", " + classification.location_text;
  } else if (fault.access.address) {
    sentence += " at " + format_hex(*fault.access.address);
  } else {
    sentence += finding.kind == Kind::misaligned ? " at a misaligned address" : " at an address that is not mapped";
  }
  finding.details.push_back(sentence + ".");
  if (finding.kind == Kind::misaligned && site.width) {
    finding.details.push_back(std::format("The address has to be a multiple of {}.", *site.width));
  }
  if (!classification.remark.empty()) finding.details.push_back(classification.remark);
  if (fault.buffer && fault.buffer->slab_owner) {
    finding.details.push_back(
        std::format("A slab belongs to {}'s pool, and may hold many arrays.", to_string(*fault.buffer->slab_owner)));
  }
}

std::string format_private_memory_access(const Finding& finding, const FaultSite& site) {
  const bool is_shared = site.space == code::AddressSpace::shared || site.fault == FaultClass::shared_out_of_bounds;
  std::string location_text = is_shared ? "its block's shared memory" : "its own stack";
  const auto offset =
      static_cast<int32_t>(site.address && site.shared_memory ? site.address->value - site.shared_memory->address : 0);
  if (site.shared_memory) {
    location_text =
        std::format("its block's {} of shared memory", format_bytes_distinct_from(site.shared_memory->size, offset));
  }
  if (site.address && site.shared_memory) {
    location_text = std::format("at offset {}{} of {}", offset < 0 ? "-" : "", format_count(std::abs(int64_t{offset})),
                                location_text);
  } else {
    location_text = (site.fault == FaultClass::misaligned ? "at a misaligned address in " : "outside ") + location_text;
  }
  return std::format("{}, {}.", describe_access(finding), location_text);
}

// An assertion passes its own file and line to the driver, so they are valid even if the line table is absent or gives
// only the caller. The line table may give another line of an assertion that spans several.
std::vector<symbols::Frame> get_device_frames(const FaultSite& site) {
  constexpr int64_t kMaxLineDifference = 1;
  if (!site.assertion || site.assertion->file.empty()) return site.frames;
  symbols::Frame assertion_frame{"", site.assertion->file, site.assertion->line};
  for (const symbols::Frame& frame : site.frames) {
    if (get_base_name(frame.file) != get_base_name(assertion_frame.file)) continue;
    if (std::abs(int64_t{frame.line} - assertion_frame.line) <= kMaxLineDifference) return site.frames;
    assertion_frame.file = frame.file;  // an absolute path
  }
  std::vector<symbols::Frame> frames{assertion_frame};
  std::ranges::copy_if(site.frames, std::back_inserter(frames),
                       [](const symbols::Frame& table_frame) { return table_frame.line != 0; });
  return frames;
}

void explain_assertion(Finding& finding, const FaultSite& site) {
  std::string& assertion = finding.get_details<FaultDetails>().assertion;
  if (site.assertion) assertion = site.assertion->text;
  const bool is_in_source_line =
      finding.location && !finding.location->text.empty() && finding.location->text.contains(assertion);
  const std::string assertion_text = is_in_source_line   ? "this assertion."
                                     : assertion.empty() ? "an assertion."
                                                         : "the assertion: " + assertion;
  finding.details.push_back(std::format("{} failed {}", format_faulting_thread(finding), assertion_text));
}

void explain_fault(Finding& finding, const ProcessContext& process_context, const FaultSite& site,
                   const std::vector<CandidateLaunch>& candidates) {
  const std::string thread_text = format_faulting_thread(finding);
  const bool is_global = site.space != code::AddressSpace::shared && site.space != code::AddressSpace::local;
  switch (site.fault) {
    case FaultClass::illegal_address:
    case FaultClass::misaligned:
      if (is_global) return explain_global_access(finding, process_context, site, candidates);
      [[fallthrough]];
    case FaultClass::shared_out_of_bounds:
    case FaultClass::local_out_of_bounds:
      finding.get_details<FaultDetails>().access.address.reset();  // only an offset
      return finding.details.push_back(format_private_memory_access(finding, site));
    case FaultClass::stack_overflow:
      finding.advice.emplace_back(
          "Recurse less deeply, or raise the limit with cudaDeviceSetLimit(cudaLimitStackSize, ...).");
      return finding.details.push_back(
          std::format("{} ran out of stack{}.", thread_text,
                      site.call_depth > 1 ? ", " + format_quantity(site.call_depth, "call") + " deep" : ""));
    case FaultClass::assertion: return explain_assertion(finding, site);
    case FaultClass::trap:
      return finding.details.push_back(thread_text + " executed a trap instruction, as __trap() does.");
    case FaultClass::illegal_instruction:
      finding.advice.emplace_back("Look for a bad function pointer, a call on a host object, or an overwritten stack.");
      [[fallthrough]];
    case FaultClass::other:
      return finding.details.push_back(std::format("{} faulted: {}.", thread_text, site.exception));
  }
}

AccessType convert_access_type(code::AccessType type) {
  if (type == code::AccessType::read) return AccessType::read;
  return type == code::AccessType::write ? AccessType::write : AccessType::atomic;
}

void set_access(Finding& finding, const FaultSite& site) {
  MemoryAccess& access = finding.get_details<FaultDetails>().access;
  access = {.type = site.access.transform(convert_access_type), .width = site.width, .block = site.block};
  if (site.thread) access.thread = site.thread->value;
  if (site.address) access.address = site.address->value;
  if (site.thread && site.thread->inferred) finding.mark_inferred(InferredField::thread);
  if (site.address && site.address->inferred) finding.mark_inferred(InferredField::address);
}

void remove_slice_coordinates(Finding& finding, const ProcessContext& process_context, bool launch_found) {
  // A slice's grid is not the requested one, and its block indices are relative to the slice's origin.
  if (process_context.process.rewrite_counters.slices == 0 || launch_found) return;
  finding.get_details<FaultDetails>().access.block.reset();
  if (finding.launch) finding.launch->grid.reset();
  finding.advice.emplace_back("This seems to have been a slice. For the block and the launch, run it without --slice.");
}

void explain_missing_exit_barriers(Finding& finding, const ProcessContext& process_context) {
  const trace::RewriteCounters& counts = process_context.process.rewrite_counters;
  if (counts.uninstrumented_kernels + counts.uninstrumented_modules == 0) return;
  finding.details.push_back(std::format(
      "To prevent that, --guard put a barrier before the exits of {}. It had to leave {} and {} as they were.",
      format_quantity(counts.instrumented_kernels, "kernel"), format_quantity(counts.uninstrumented_kernels, "kernel"),
      format_quantity(counts.uninstrumented_modules, "whole module")));
}

Finding create_fault_from_dump(const ProcessContext& process_context, const FaultSite& site) {
  const incident::Process& process = process_context.process;
  Finding finding = process_context.create_finding(get_finding_kind(site.fault), Severity::error, process.fault_context,
                                                   process.fault_time);
  finding.kind_details = FaultDetails{};
  set_access(finding, site);
  set_device_frames(finding, process_context.incident, get_device_frames(site));
  const std::vector<CandidateLaunch> candidates = set_launch_from_dump(finding, process_context, site.kernel);
  if (finding.kernel.empty()) set_kernel(finding, site.function);
  remove_slice_coordinates(finding, process_context,
                           !candidates.empty() && !finding.is_inferred(InferredField::launched_at));
  explain_fault(finding, process_context, site, candidates);
  if (!finding.get_access().address) std::erase(finding.inferred, InferredField::address);
  if (site.faulting_thread_count > 1 || site.faulting_warp_count > 1) {
    finding.details.emplace_back("Other threads did the same.");
  }
  if (site.has_warp_exited) {
    finding.details.emplace_back(
        "Its warp had exited by the time of the dump, so the thread and address are not known.");
    explain_missing_exit_barriers(finding, process_context);
  }
  if (!finding.location) {
    finding.code_offset = site.offset;
    explain_missing_lines(finding, process_context, candidates);
  }

  finding.fingerprint = compute_fingerprint(to_string(get_finding_kind(site.fault)), finding);
  return finding;
}

void explain_launch_timeout(Finding& finding, const ProcessContext& process_context,
                            const std::vector<CandidateLaunch>& candidates) {
  std::string duration_text = "too long";
  if (!candidates.empty()) {
    const trace::OperationRecord& first = candidates.front().get_queued_operation();
    const auto stream = std::ranges::find(process_context.process.streams, first.stream, &trace::Stream::id);
    uint64_t start = first.time;
    if (stream != process_context.process.streams.end() && stream->progress_time < process_context.process.fault_time) {
      start = std::max(start, stream->progress_time);
    }
    duration_text = "about " + format_duration(compute_duration(start, process_context.process.fault_time));
  }
  finding.details.push_back(
      std::format("The kernel ran for {}. This GPU has a watchdog, as one that drives a display does, and it "
                  "terminated the kernel.",
                  duration_text));
  finding.advice.push_back(format_watchdog_advice(process_context.incident.machine, finding));
}

// The driver's log gives the page, but not the exact address.
void add_logged_page(Finding& finding, const incident::Machine& machine) {
  for (const auto& [event, attribution] : machine.xids) {
    if (!event.address || (attribution != gpu::XidAttribution::job && attribution != gpu::XidAttribution::probably_job))
      continue;
    const std::string_view access = !event.write ? "an access" : *event.write ? "a write" : "a read";
    return finding.details.push_back(
        std::format("The driver logged {} in the page at {}.", access, format_hex(*event.address)));
  }
}

Finding create_fault_without_dump(const ProcessContext& process_context) {
  const incident::Process& process = process_context.process;
  const CudaError* error = find_cuda_error(process.fault_error);
  Finding finding = process_context.create_finding(error != nullptr ? error->kind : Kind::launch_failed,
                                                   Severity::error, process.fault_context, process.fault_time);
  finding.kind_details = FaultDetails{};
  std::vector<CandidateLaunch> candidates = list_in_flight_launches(process, process.fault_time);
  std::erase_if(candidates, [&](const CandidateLaunch& candidate) {
    return process.fault_context != 0 && candidate.get_queued_operation().context != process.fault_context;
  });
  if (finding.kind == Kind::launch_timeout) {
    candidates = filter_possibly_running(process, std::move(candidates));
    explain_launch_timeout(finding, process_context, candidates);
  } else {
    if (process.fault_error != 0)
      finding.details.push_back(std::format("The driver reported {}.", format_error_label(process.fault_error)));
    add_logged_page(finding, process_context.incident.machine);
    if (const std::string explanation = explain_missing_dump(process); !explanation.empty())
      finding.details.push_back(explanation);
  }
  set_launch_from_candidates(finding, process_context, candidates, false);
  finding.fingerprint = compute_fingerprint(to_string(finding.kind), finding);
  return finding;
}

std::optional<FaultSite> locate_fault(const incident::Process& process) {
  if (!process.state) return std::nullopt;
  std::vector<AddressRange> ranges;
  if (process.has_all_allocations) {
    for (const trace::Allocation& record : process.live) {
      if (record.allocated_time <= process.fault_time) ranges.push_back({record.address, record.size});
    }
    // A buffer that the program freed during cleanup was still live at the fault.
    for (const trace::Allocation& record : process.freed) {
      if (record.freed_time > process.fault_time) ranges.push_back({record.address, record.size});
    }
  }
  return find_fault_site(*process.state, ranges);
}

}  // namespace

std::optional<Finding> find_fault(const ProcessContext& process_context) {
  const incident::Process& process = process_context.process;
  const std::optional<FaultSite> site = locate_fault(process);
  // Dumping a hung kernel also terminates its context.
  const bool is_triggered_dump =
      process_context.incident.job.trigger == incident::Trigger::hang && process.dump != trace::DumpState::disabled;
  if (!site && (process.fault_time == 0 || is_triggered_dump)) return std::nullopt;
  Finding finding = site ? create_fault_from_dump(process_context, *site) : create_fault_without_dump(process_context);
  if (process.fault_error != 0) finding.error = process.fault_error;
  finding.summary = format_fault_summary(finding);
  explain_termination(finding, process);
  return finding;
}

std::string format_fault_summary(const Finding& finding) {
  return format_fault_kind(finding) + (finding.kernel.empty() ? "" : " in kernel " + finding.kernel);
}

std::string format_faulting_thread(const Finding& finding) {
  const MemoryAccess access = finding.get_access();
  const std::string thread = access.thread ? "Thread " + format_coordinates(*access.thread) : "A thread";
  return access.block ? std::format("{} of block {}", thread, format_coordinates(*access.block)) : thread;
}

std::string describe_access(const Finding& finding) {
  const MemoryAccess access = finding.get_access();
  const std::string_view verb = !access.type                       ? "accessed"
                                : access.type == AccessType::read  ? "read"
                                : access.type == AccessType::write ? "wrote"
                                                                   : "atomically updated";
  return std::format("{} {} {}", format_faulting_thread(finding), verb,
                     access.width ? format_bytes(*access.width) : "memory");
}

void explain_termination(Finding& finding, const incident::Process& process) {
  if (process.termination_reason == trace::TerminationReason::none) return;
  finding.details.push_back(std::format(
      "The process was terminated immediately, so that no result computed after the fault could reach {}.",
      process.termination_reason == trace::TerminationReason::peers ? "its peers" : "memory that the host reads"));
}

std::string explain_missing_dump(const incident::Process& process) {
  std::string reason;
  switch (process.dump_disabled_reason) {
    case trace::DumpDisabledReason::by_option: reason = "--no-dump was given"; break;
    case trace::DumpDisabledReason::old_driver: reason = "dumps need driver 555 or later"; break;
    case trace::DumpDisabledReason::mps: reason = "under MPS, one client's dump would stop every client"; break;
    case trace::DumpDisabledReason::nvidia_tool: reason = "an NVIDIA debugger or sanitizer is attached"; break;
    case trace::DumpDisabledReason::user_settings:
      reason = "the program has core dump settings of its own (explain reads its dump)";
      break;
    case trace::DumpDisabledReason::unsupported: reason = "this GPU or platform does not support dumps"; break;
    case trace::DumpDisabledReason::none:
      reason = process.dump == trace::DumpState::enabled ? "the driver wrote none" : process.dump_error;
  }
  if (process.state) return "The core dump shows no faulting thread, so the line is not known.";
  return reason.empty() ? "" : std::format("There is no core dump, so the line is not known: {}.", reason);
}

std::string format_watchdog_advice(const incident::Machine& machine, const Finding& finding) {
  const auto headless_gpu = std::ranges::find_if(machine.gpus, [&](const incident::GpuEvidence& candidate) {
    return !candidate.gpu.display.value_or(true) && &candidate != find_gpu_evidence(machine, finding.gpu);
  });
  const std::string alternative = headless_gpu == machine.gpus.end()
                                      ? "a GPU with no display"
                                      : std::format("--gpu {} for {}, which has no display", headless_gpu->gpu.index,
                                                    format_gpu_label(get_gpu_identity(headless_gpu->gpu)));
  return std::format("Split long kernels with --slice, or use {}, or move the display to integrated graphics.",
                     alternative);
}

}  // namespace cuwarden::diagnose
