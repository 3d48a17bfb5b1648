// Explains launches that gave different results from the same memory contents.

#include <algorithm>
#include <bit>
#include <format>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "diagnose/queries/launches.h"
#include "finding/formatting.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {
namespace {

using trace::NondeterminismSource;
using trace::ResultMismatch;

constexpr uint32_t kMinAgreeingRuns = 4;  // for one differing run to count as an outlier

bool is_single_bit_mismatch(const ResultMismatch& mismatch) {
  return mismatch.all_counted && mismatch.word_count == 1 &&
         std::has_single_bit(mismatch.values[0] ^ mismatch.values[1]);
}

bool is_single_outlier(const ResultMismatch& mismatch) {
  return mismatch.majority_count >= kMinAgreeingRuns && mismatch.majority_count + 1 == mismatch.run_count;
}

// torch.compile's kernels have source lines, but the user did not write them.
bool is_generated_kernel(std::string_view kernel) {
  const auto prefixes = {"triton_poi_", "triton_red_", "triton_per_", "triton_tem_", "triton_for_"};
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return kernel.starts_with(prefix); });
}

std::string format_mismatch_buffer(const Buffer& buffer) {
  const std::string size = format_buffer_size(buffer);
  if (!buffer.variable.empty()) return std::format("variable {} ({})", buffer.variable, size);
  if (!buffer.argument) return "a " + format_buffer_label(buffer);
  if (!buffer.slab_owner) return std::format("argument {} ({})", *buffer.argument, size);
  return std::format("the {} that holds argument {}", format_buffer_label(buffer), *buffer.argument);
}

void add_mismatch_values(Finding& finding, const ProcessContext& process_context, const ResultMismatch& mismatch) {
  Buffer buffer =
      build_buffer_info(process_context, mismatch.buffer, mismatch.address, {.context = mismatch.launch.context});
  buffer.variable = symbols::demangle_symbol(mismatch.variable.get_view());
  if (mismatch.argument != 0) buffer.argument = mismatch.argument;

  const std::string mismatch_size = is_single_bit_mismatch(mismatch) ? "one bit"
                                                                     : (mismatch.all_counted ? "" : "at least ") +
                                                                           format_quantity(mismatch.word_count, "word");
  finding.details.push_back(
      std::format("Two runs from the same memory differed in {}. At offset {} of {}, one left {} and the other {}.",
                  mismatch_size, format_count(*buffer.offset), format_mismatch_buffer(buffer),
                  format_word(mismatch.values[0]), format_word(mismatch.values[1])));
  finding.kind_details = NondeterminismDetails{
      .address = mismatch.address, .buffer = std::move(buffer), .values = {mismatch.values[0], mismatch.values[1]}};
}

void explain_expected_mismatch(Finding& finding, const ResultMismatch& mismatch) {
  const auto set_cause = [&](MismatchCause cause, std::string_view reason) {
    finding.get_details<NondeterminismDetails>().cause = cause;
    finding.details.push_back(std::format("That need not be a bug: the kernel {}.", reason));
  };
  finding.severity = Severity::note;
  finding.summary += ", which can be expected";
  if (is_single_outlier(mismatch)) {
    finding.advice.push_back(
        std::format("Yet of {} runs, all the others agreed. To rule out the GPU, run cuwarden check --level burn.",
                    mismatch.run_count));
  }
  switch (mismatch.nondeterminism_source) {
    case NondeterminismSource::atomics: return set_cause(MismatchCause::atomics, "uses atomics, whose order varies");
    case NondeterminismSource::clock: return set_cause(MismatchCause::clock, "reads a clock");
    case NondeterminismSource::position:
      return set_cause(MismatchCause::sm_id, "asks which SM or warp slot it runs on");
    default: return set_cause(MismatchCause::polling, "reads what other blocks write while it runs");
  }
}

void explain_hardware_mismatch(Finding& finding, const ResultMismatch& mismatch, bool is_prebuilt) {
  finding.get_details<NondeterminismDetails>().cause = MismatchCause::hardware;
  // A library may leave arbitrary data in its workspace, or permit a benign write race.
  if (is_prebuilt && !is_single_bit_mismatch(mismatch)) finding.severity = Severity::warning;
  finding.details.push_back(
      std::format("Of {} runs, all the others agreed. That points to the GPU, or else to a race that seldom shows.",
                  mismatch.run_count));
  // Later runs find the shared memory that the kernel itself left, so only the first differs.
  if (!is_single_bit_mismatch(mismatch))
    finding.advice.emplace_back(
        "If the GPU passes, run with --sanitize: a read of uninitialized shared memory looks the same.");
}

void explain_race(Finding& finding, const ProcessContext& process_context, const ResultMismatch& mismatch,
                  bool is_prebuilt) {
  finding.get_details<NondeterminismDetails>().cause = MismatchCause::race;
  const auto frames = process_context.process.race_frames.find(mismatch.launch.kernel);
  if (frames != process_context.process.race_frames.end())
    set_device_frames(finding, process_context.incident, frames->second);
  const std::string run_summary =
      std::format("{} runs gave {} different results", mismatch.run_count, mismatch.distinct_result_count);
  if (is_prebuilt && (!finding.location || is_generated_kernel(finding.kernel))) {
    finding.severity = Severity::warning;
    finding.details.push_back(
        run_summary + ". Some of a library's kernels do that by design, such as a scatter to repeated indices.");
    return;
  }
  finding.get_details<NondeterminismDetails>().can_be_uninitialized_read = !mismatch.update.shared;
  if (mismatch.update.section == 0) {
    finding.details.push_back(run_summary +
                              ", which points to a race, or to a read of uninitialized shared or local memory.");
    finding.advice.emplace_back(
        "--sanitize finds a read of uninitialized shared memory, or outside an array. If it finds none, look for a "
        "missing __syncthreads(), for an address that one thread writes while another uses it, and for a local "
        "variable "
        "that is read before it is written.");
  } else {
    if (!finding.location) finding.code_offset = mismatch.update.offset;
    finding.mark_inferred(finding.location ? InferredField::line : InferredField::code_offset);
    finding.details.push_back(
        std::format("{}, which points to a race{}. {} reads a value and writes it back without an atomic{}.",
                    run_summary, mismatch.update.shared ? "" : ", or to a read of uninitialized shared or local memory",
                    finding.location ? "This line" : "The kernel",
                    mismatch.update.shared ? ", where threads can share the address" : ""));
    finding.advice.emplace_back(mismatch.update.shared
                                    ? "Use an atomic there, such as atomicAdd(), or use a separate address per thread."
                                    : "--sanitize finds a read of uninitialized shared memory. If it finds none, check "
                                      "that no other thread uses "
                                      "that address without a barrier or an atomic between.");
    if (!finding.location)
      finding.advice.emplace_back("For the source line, compile the kernel with nvcc's -lineinfo.");
  }
}

Finding create_nondeterminism_finding(const ProcessContext& process_context, const ResultMismatch& mismatch) {
  const trace::OperationRecord launch{mismatch.launch};
  Finding finding = process_context.create_finding(Kind::nondeterminism, Severity::error, launch.context, launch.time);
  set_launch_from_candidates(finding, process_context, {CandidateLaunch{&launch}}, true);
  finding.launch->arguments.clear();
  finding.summary = std::format("kernel {} gave different results from the same input", finding.kernel);
  add_mismatch_values(finding, process_context, mismatch);

  const bool is_prebuilt =
      is_prebuilt_module(find_calling_module(process_context, launch.stack)) || is_generated_kernel(finding.kernel);
  if (mismatch.nondeterminism_source != NondeterminismSource::none) {
    explain_expected_mismatch(finding, mismatch);
  } else if (is_single_outlier(mismatch) && (is_single_bit_mismatch(mismatch) || !mismatch.update.shared)) {
    explain_hardware_mismatch(finding, mismatch, is_prebuilt);
  } else {
    explain_race(finding, process_context, mismatch, is_prebuilt);
  }
  if (mismatch.nondeterminism_source == NondeterminismSource::none) finding.mark_inferred(InferredField::cause);
  const MismatchCause cause = finding.get_details<NondeterminismDetails>().cause;
  finding.fingerprint =
      compute_fingerprint(std::format("irreproducible {}", get_enum_name(kMismatchCauseNames, cause)), finding);
  return finding;
}

}  // namespace

std::vector<Finding> find_nondeterminism(const ProcessContext& process_context) {
  return convert_diagnostics(process_context, create_nondeterminism_finding);
}

}  // namespace cuwarden::diagnose
