// Explains out-of-bounds writes that --guard detected with canaries, without a hardware fault.

#include <algorithm>
#include <format>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/address_classifier.h"
#include "diagnose/queries/arguments.h"
#include "diagnose/queries/coverage.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "diagnose/queries/launches.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"

namespace cuwarden::diagnose {
namespace {

bool can_write_buffer(const ProcessContext& process_context, const CandidateLaunch& candidate,
                      const trace::Allocation& buffer) {
  if (!incident::has_pointer_into(*candidate.launch, buffer)) return false;
  return std::ranges::any_of(build_launch_info(process_context, {candidate}).arguments, [&](const Argument& argument) {
    const auto is_inside = [&](uint64_t word) { return incident::contains_address(buffer, word); };
    return !is_read_only(argument) && std::ranges::any_of(argument.words, is_inside);
  });
}

void identify_canary_writer(Finding& finding, const ProcessContext& process_context,
                            const trace::CorruptedCanary& corruption) {
  const incident::Process& process = process_context.process;
  std::vector<CandidateLaunch> candidates;
  for (const trace::OperationRecord& operation : process.operations) {
    if (!incident::is_in_corruption_window(operation, corruption)) continue;
    if (incident::writes_address(operation, corruption.address)) {
      finding.summary += " by a " + format_operation_label(process, operation);
      finding.called_at = get_user_frames(process_context, operation.stack);
      return;
    }
    std::ranges::copy_if(list_kernel_launches(process, operation), std::back_inserter(candidates),
                         [&](const CandidateLaunch& candidate) {
                           return can_write_buffer(process_context, candidate, corruption.buffer);
                         });
  }
  if (candidates.empty() || !process.has_all_writers) {
    finding.details.emplace_back(
        candidates.empty()
            ? "No recorded launch since the last successful canary check had this buffer as an argument."
            : "Too many launches had this buffer since the last successful canary check to tell which it was.");
    return;
  }
  set_launch_from_candidates(finding, process_context, candidates, false);
  if (finding.kernel.empty()) {
    finding.details.emplace_back("These kernels were given the buffer since the last successful canary check.");
    return;
  }
  finding.summary += " in kernel " + finding.kernel;
  finding.details.emplace_back("No other kernel was given the buffer to write since the last successful canary check.");
  Buffer& buffer = *finding.get_details<FaultDetails>().buffer;
  for (const Argument& argument : finding.launch->arguments) {
    const auto matching = std::ranges::find(argument.buffers, corruption.buffer.address, &Buffer::address);
    if (matching != argument.buffers.end() && !is_read_only(argument) && !buffer.argument)
      buffer.argument = matching->argument;
  }
}

Finding create_canary_finding(const ProcessContext& process_context, const trace::CorruptedCanary& corruption) {
  const trace::Allocation& allocation = corruption.buffer;
  Finding finding =
      process_context.create_finding(Kind::out_of_bounds, Severity::error, allocation.context, corruption.found_time);
  finding.summary = "out-of-bounds write";
  finding.kind_details = FaultDetails{.detector = Detector::canary,
                                      .access = {.type = AccessType::write, .address = corruption.address},
                                      .buffer = build_buffer_info(process_context, allocation, corruption.address,
                                                                  {.queued_time = 0, .context = allocation.context})};
  const Buffer& buffer = *finding.find_buffer();
  identify_canary_writer(finding, process_context, corruption);

  const std::vector<Argument> no_arguments;
  const std::string location_text = format_buffer_offset(
      buffer, format_buffer_reference(buffer, finding.launch ? finding.launch->arguments : no_arguments));
  finding.details.insert(finding.details.begin(),
                         std::format("{} of a canary changed, {}.", format_bytes(corruption.bytes), location_text));
  // A write that is not adjacent to the buffer may be an overrun of another buffer.
  const bool is_adjacent = corruption.address == allocation.address + allocation.size ||
                           corruption.address + corruption.bytes == allocation.address;
  if (corruption.buffer_uncertain || !is_adjacent) finding.mark_inferred(InferredField::buffer);

  finding.fingerprint =
      compute_fingerprint(std::format("canary {} {}", fingerprint_key::format_location(buffer.allocated_at),
                                      corruption.address < allocation.address),
                          {});
  return finding;
}

}  // namespace

std::vector<Finding> find_corrupted_canaries(const ProcessContext& process_context) {
  return convert_diagnostics(process_context, create_canary_finding);
}

void add_guard_counts(const incident::Incident& incident, Report& report) {
  if (!incident.job.guarded) return;
  trace::GuardCounts& sum = report.guard.emplace();
  for (const incident::Process& process : incident.processes) sum += process.guard;
  const std::optional<std::string> coverage = describe_guard_coverage(sum);
  if (coverage && !report.findings.empty()) report.notes.push_back(*coverage);
}

}  // namespace cuwarden::diagnose
