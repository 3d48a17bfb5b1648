// Explains the invalid accesses that --sanitize detected, and matches them to the GPU fault that one may have caused.

#include <algorithm>
#include <format>

#include "base/text.h"
#include "core/fill_pattern.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/address_classifier.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "finding/formatting.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {
namespace {

using trace::AccessError;
using trace::CheckedSpace;
using trace::InvalidAccess;

Kind get_invalid_access_kind(const InvalidAccess& access) {
  if (access.error == AccessError::uninitialized) return Kind::uninitialized_read;
  if (access.error == AccessError::index_overflow) return Kind::index_overflow;
  if (access.space == CheckedSpace::shared) return Kind::shared_out_of_bounds;
  return access.buffer.freed_time != 0 ? Kind::use_after_free : Kind::out_of_bounds;
}

OverflowedIndex compute_overflowed_index(const InvalidAccess& access) {
  // A result below 2^32 overflows only a signed type.
  const int64_t wrapped_value = access.address <= UINT32_MAX ? int64_t{static_cast<int32_t>(access.address)}
                                                             : int64_t{static_cast<uint32_t>(access.address)};
  return {.exact_value = access.address, .wrapped_value = wrapped_value, .element_size = access.width};
}

FaultDetails build_access_details(const ProcessContext& process_context, const InvalidAccess& access) {
  const bool is_global = access.space == CheckedSpace::global;
  const AccessType type = access.access == trace::AccessKind::read    ? AccessType::read
                          : access.access == trace::AccessKind::write ? AccessType::write
                                                                      : AccessType::atomic;
  Buffer buffer =
      is_global ? build_buffer_info(process_context, access.buffer, access.address, {.context = access.launch.context})
                : Buffer{.size = access.buffer.size, .offset = static_cast<int64_t>(access.address)};
  buffer.variable = symbols::demangle_symbol(access.variable.get_view());
  if (access.argument != 0) buffer.argument = access.argument;
  FaultDetails details{.detector = Detector::sanitizer,
                       .access = {.type = type,
                                  .width = access.width,
                                  .block = access.block,
                                  .thread = access.thread,
                                  .address = is_global ? std::optional(access.address) : std::nullopt},
                       .buffer = std::move(buffer),
                       .space = access.space,
                       .count = access.count};
  if (access.error == AccessError::index_overflow) {
    details.overflowed_index = compute_overflowed_index(access);
    details.access.width.reset();
    details.access.address.reset();
    details.buffer->offset.reset();
  }
  if (access.error != AccessError::bounds && is_global && access.buffer.size == 0) details.buffer.reset();
  return details;
}

std::string format_accessed_memory(const Finding& finding, const InvalidAccess& access) {
  if (finding.find_buffer() == nullptr) return "an unknown buffer";
  const Buffer& buffer = *finding.find_buffer();
  const std::string size = format_buffer_size(buffer);
  if (access.space == CheckedSpace::global) return format_buffer_reference(buffer, finding.launch->arguments);
  if (access.space == CheckedSpace::stack) return std::format("its own stack ({})", size);
  if (!access.is_origin_known) return std::format("its block's {} of shared memory", size);
  return buffer.variable.empty() ? "a shared array of " + size
                                 : std::format("shared array {} ({})", buffer.variable, size);
}

// Returns the buffer with the offset of the argument's pointer, or with 0 if that is unknown.
Buffer get_base_pointer(const Finding& finding) {
  const Buffer& buffer = *finding.find_buffer();
  for (const Argument& argument : finding.launch->arguments) {
    for (const Buffer& candidate : argument.buffers) {
      if (candidate.address == buffer.address && candidate.argument == buffer.argument) return candidate;
    }
  }
  return {.address = buffer.address, .size = buffer.size, .offset = 0};
}

void explain_bounds_error(Finding& finding, const InvalidAccess& access) {
  const Buffer& buffer = *finding.find_buffer();
  finding.details.push_back(std::format("{}, {}.", describe_access(finding),
                                        format_buffer_offset(buffer, format_accessed_memory(finding, access))));
  if (buffer.freed) return;
  if (static_cast<uint64_t>(*buffer.offset) < buffer.size) {
    finding.details.emplace_back(kPartialOverrunRemark);
  } else if (access.space == CheckedSpace::global && !access.is_origin_known) {
    finding.mark_inferred(InferredField::buffer);  // only its padding was hit
  } else if (access.space == CheckedSpace::global) {
    std::string remark = describe_wrapped_index(get_base_pointer(finding), access.address, access.width);
    if (!remark.empty()) finding.details.push_back(std::move(remark));
  }
}

std::string format_initialization_advice(const Buffer* buffer, CheckedSpace space) {
  if (space == CheckedSpace::shared) {
    return "Shared memory is undefined when a block starts. Write it first, and call __syncthreads() before other "
           "threads read it.";
  }
  if (buffer != nullptr && (buffer->memory == trace::MemoryKind::tensor || buffer->slab_owner == Framework::pytorch))
    return "Initialize it before this launch, as with torch.zeros() in place of torch.empty().";
  if (buffer != nullptr && std::ranges::contains(buffer->allocated_at, Language::python, &Frame::language))
    return "Initialize it before this launch, as with zeros() in place of empty().";
  return "Initialize it before this launch, as with cudaMemset(): an allocation is not zeroed.";
}

void explain_uninitialized_read(Finding& finding, const InvalidAccess& access) {
  const Buffer* buffer = finding.find_buffer();
  const std::string position = buffer != nullptr
                                   ? format_buffer_offset(*buffer, format_accessed_memory(finding, access))
                                   : "at " + format_hex(access.address);
  finding.details.push_back(std::format("{}, {}.", describe_access(finding), position));
  finding.details.emplace_back("Nothing had written that memory, or only a copy of uninitialized memory had.");
  finding.advice.push_back(format_initialization_advice(buffer, access.space));
}

void explain_index_overflow(Finding& finding, const InvalidAccess& access) {
  const FaultDetails& fault = finding.get_details<FaultDetails>();
  const OverflowedIndex& index = *fault.overflowed_index;
  finding.details.push_back(std::format("{} computed {} in 32 bits, which wrapped around to {}{}.",
                                        format_faulting_thread(finding), format_count(index.exact_value),
                                        index.wrapped_value < 0 ? "-" : "",
                                        format_count(std::abs(index.wrapped_value))));
  finding.details.push_back(std::format("The result indexes {}-byte elements of {}, so the {} has the wrong address.",
                                        index.element_size, format_accessed_memory(finding, access),
                                        format_access_type(fault.access)));
  finding.advice.emplace_back("Cast an operand to a 64-bit type before multiplying, as in (size_t)row * width.");
}

void explain_invalid_access(Finding& finding, const InvalidAccess& access) {
  if (access.error == AccessError::uninitialized) return explain_uninitialized_read(finding, access);
  if (access.error == AccessError::index_overflow) return explain_index_overflow(finding, access);
  explain_bounds_error(finding, access);
}

Finding create_invalid_access_finding(const ProcessContext& process_context, const InvalidAccess& access,
                                      const incident::AccessEvidence& evidence) {
  Finding finding = process_context.create_finding(get_invalid_access_kind(access), Severity::error,
                                                   access.launch.context, access.launch.time);
  finding.kind_details = build_access_details(process_context, access);
  trace::OperationRecord launch{access.launch, evidence.arguments};
  trace::OperationRecord replay{access.launch};
  replay.stack = evidence.replay_stack;
  if (launch.stack == replay.stack) launch.stack = 0;  // the node was not captured, so the agent gave the replay's
  if (evidence.capture_time != 0) launch.time = evidence.capture_time;
  const std::vector<CandidateLaunch> candidates{{&launch, launch.graph != 0 ? &replay : nullptr}};
  set_launch_from_candidates(finding, process_context, candidates, true);
  set_device_frames(finding, process_context.incident, evidence.frames);
  finding.summary = format_fault_summary(finding);
  finding.fingerprint = compute_fingerprint(fingerprint_key::format_invalid_access(access), finding);
  explain_invalid_access(finding, access);
  if (!finding.location) {
    finding.code_offset = access.offset;
    explain_missing_lines(finding, process_context, candidates);
  }
  return finding;
}

// Merges those that differ only in an inlined library frame or in the kernel's template arguments.
std::vector<Finding> list_process_accesses(const ProcessContext& process_context) {
  const incident::Process& process = process_context.process;
  const incident::AccessEvidence no_evidence;
  std::vector<Finding> findings;
  for (uint32_t index = 0; index < process.diagnostics.size(); ++index) {
    const auto* access = std::get_if<InvalidAccess>(&process.diagnostics[index]);
    if (access == nullptr) continue;
    const auto evidence = process.access_evidence.find(index);
    Finding finding = create_invalid_access_finding(
        process_context, *access, evidence != process.access_evidence.end() ? evidence->second : no_evidence);
    const auto first = std::ranges::find(findings, finding.fingerprint, &Finding::fingerprint);
    if (first == findings.end()) {
      findings.push_back(std::move(finding));
    } else {
      first->get_details<FaultDetails>().count += access->count;
    }
  }
  for (Finding& finding : findings) {
    const uint64_t count = finding.get_details<FaultDetails>().count;
    if (count < 2) continue;
    finding.details.push_back(std::format("This {} made {} such {}, over all threads and launches.",
                                          finding.location ? "line" : "kernel", format_count(count),
                                          finding.kind == Kind::index_overflow ? "computations" : "accesses"));
  }
  return findings;
}

// In increasing order of certainty.
enum class FaultMatch { none, kernel, buffer, line, address };

FaultMatch match_fault(const Finding& finding, const Finding& fault) {
  // Their instruction does not fault.
  if (finding.kind == Kind::uninitialized_read || finding.kind == Kind::index_overflow) return FaultMatch::none;
  const bool is_same_kernel = fault.kernel.empty()
                                  ? std::ranges::contains(fault.in_flight, finding.kernel, &Launch::kernel)
                                  : fault.kernel == finding.kernel;
  if (!is_same_kernel || finding.pid != fault.pid) return FaultMatch::none;
  const MemoryAccess access = finding.get_access();
  const MemoryAccess fault_access = fault.get_access();
  if (access.address && access.address == fault_access.address) return FaultMatch::address;
  // The hardware's class, and what the address classifier derives from it, can differ from the sanitizer's kind.
  const auto is_shared = [](const Finding& candidate) { return candidate.kind == Kind::shared_out_of_bounds; };
  constexpr std::array kAddressKinds{Kind::illegal_address, Kind::out_of_bounds, Kind::use_after_free,
                                     Kind::shared_out_of_bounds};
  const bool is_compatible =
      std::ranges::contains(kAddressKinds, fault.kind) &&
      (!fault_access.type || (fault_access.type == access.type && is_shared(fault) == is_shared(finding)));
  if (!is_compatible) return FaultMatch::none;
  const bool has_lines = finding.location && fault.location;
  if (has_lines && format_frame_location(*finding.location) == format_frame_location(*fault.location))
    return FaultMatch::line;
  const Buffer* buffer = fault.find_buffer();
  if (buffer != nullptr && buffer->address == finding.find_buffer()->address) return FaultMatch::buffer;
  return has_lines ? FaultMatch::none : FaultMatch::kernel;
}

// If one of `findings` caused `fault`, moves it there.
void replace_fault_with_cause(std::vector<Finding>& findings, Finding& fault, const incident::Process& process) {
  // Among equal matches, the access that is farthest from its buffer is the most likely to be unmapped.
  const auto cause = std::ranges::max_element(findings, {}, [&](const Finding& finding) {
    const FaultMatch match = match_fault(finding, fault);
    if (match == FaultMatch::none) return std::pair(match, uint64_t{0});
    const Buffer& buffer = *finding.find_buffer();
    return std::pair(match, compute_distance(buffer.address, buffer.size, buffer.address + *buffer.offset));
  });
  if (cause == findings.end() || match_fault(*cause, fault) == FaultMatch::none) return;
  cause->details.emplace_back("The kernel then faulted, so the CUDA context is unusable.");
  explain_termination(*cause, process);
  cause->error = fault.error;
  cause->related_processes = std::move(fault.related_processes);
  cause->get_details<FaultDetails>().fault_fingerprint = fault.fingerprint;
  fault = std::move(*cause);
  findings.erase(cause);
}

}  // namespace

std::vector<Finding> find_invalid_accesses(const incident::Incident& incident, std::optional<Finding>& fault) {
  std::vector<Finding> findings;
  for (const incident::Process& process : incident.processes) {
    std::vector<Finding> process_findings = list_process_accesses({incident, process});
    if (fault && fault->pid == process.pid) replace_fault_with_cause(process_findings, *fault, process);
    for (Finding& finding : process_findings) {
      const auto earlier = std::ranges::find(findings, finding.fingerprint, &Finding::fingerprint);
      Finding* first = earlier != findings.end() ? &*earlier : nullptr;
      if (fault && fault->fingerprint == finding.fingerprint) first = &*fault;
      if (first == nullptr) {
        findings.push_back(std::move(finding));
      } else if (!std::ranges::contains(first->related_processes, process.pid, &RelatedProcess::pid)) {
        first->related_processes.push_back({process.pid, finding.rank, "the same"});
      }
    }
  }
  std::ranges::stable_sort(findings, {}, &Finding::elapsed_time);
  return findings;
}

void link_uninitialized_reads(std::vector<Finding>& findings) {
  move_causes_first(findings);
  for (Finding& read : findings) {
    const auto effect =
        std::ranges::find_if(findings, [&](const Finding& finding) { return is_possible_cause(read, finding); });
    if (effect == findings.end()) continue;
    read.details.push_back(std::format("It may have caused the later {}: --sanitize fills new memory with {:#x}.",
                                       effect->summary, kUninitializedWord));
  }
}

}  // namespace cuwarden::diagnose
