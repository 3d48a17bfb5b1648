#include <algorithm>
#include <array>
#include <format>
#include <ranges>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/buffers.h"
#include "diagnose/queries/cuda_errors.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "diagnose/queries/launches.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"
#include "trace/sticky_errors.h"

namespace cuwarden::diagnose {
namespace {

constexpr int kInvalidValue = 1;  // the CUresult

// Runtimes and libraries cause these errors deliberately, to probe the capabilities of the driver and the GPU.
bool is_capability_probe(const trace::FailedCall& failure) {
  constexpr std::array kProbeErrors{3, 4, 201, 500, 600, 704, 708, 712, 801};
  const std::string_view call = failure.call.get_view();
  return std::ranges::contains(kProbeErrors, failure.error) || call.contains("Get");
}

std::string describe_exceeded_limit(const trace::Operation& launch) {
  constexpr uint64_t kMaxThreads = 1024;
  constexpr uint32_t kMaxBlockSizeZ = 64;
  constexpr uint32_t kMaxGridSizeYZ = 65535;
  constexpr uint32_t kDefaultSharedBytes = 48 << 10;
  const uint64_t thread_count = uint64_t{launch.block[0]} * launch.block[1] * launch.block[2];
  if (thread_count == 0 || std::ranges::contains(launch.grid, 0)) return "Its grid or block is empty.";
  if (thread_count > kMaxThreads)
    return std::format("Its block has {} threads, and the limit is 1,024.", format_count(thread_count));
  if (launch.block[2] > kMaxBlockSizeZ) return "A block is at most 64 threads deep in z.";
  if (std::max(launch.grid[1], launch.grid[2]) > kMaxGridSizeYZ)
    return "A grid has at most 65,535 blocks in y and in z.";
  if (launch.shared_bytes <= kDefaultSharedBytes) return {};
  return std::format(
      "It asks for {} of shared memory. More than 48 KiB has to be allowed with cudaFuncSetAttribute, and must fit the "
      "GPU.",
      format_bytes_distinct_from(launch.shared_bytes, kDefaultSharedBytes));
}

const trace::OperationRecord* find_rejected_launch(const incident::Process& process, const trace::FailedCall& failure) {
  const auto found = std::ranges::find(process.operations, failure.sequence, &trace::OperationRecord::sequence);
  return found != process.operations.end() && found->kind == trace::OperationKind::launch ? &*found : nullptr;
}

// `launch` is the rejected launch, or null if the call was not a launch.
Finding create_failed_call_finding(const ProcessContext& process_context, const trace::FailedCall& failure,
                                   const trace::OperationRecord* launch) {
  Finding finding = process_context.create_finding(launch != nullptr ? Kind::launch_failed : Kind::cuda_error,
                                                   Severity::warning, failure.context, failure.time);
  finding.error = failure.error;
  finding.details.push_back(std::format("{} returned {}.", failure.call.get_view(), format_error_label(failure.error)));
  const CudaError* error = find_cuda_error(failure.error);
  std::string reason = launch != nullptr && failure.error == kInvalidValue ? describe_exceeded_limit(*launch) : "";
  if (reason.empty() && error != nullptr) reason = error->meaning;
  if (!reason.empty()) finding.details.push_back(reason);
  if (launch != nullptr) {
    set_launch_from_candidates(finding, process_context, {CandidateLaunch{launch}}, true);
  } else {
    finding.called_at = get_user_frames(process_context, failure.stack);
  }
  return finding;
}

// Only the operation ring buffer has the arguments, and the launch may have been overwritten there.
Finding create_rejected_launch_finding(const ProcessContext& process_context, const trace::RejectedLaunch& rejection) {
  const trace::OperationRecord bare_launch{rejection.launch};
  const trace::FailedCall failure{.time = bare_launch.time,
                                  .sequence = bare_launch.sequence,
                                  .error = rejection.error,
                                  .context = bare_launch.context,
                                  .call = rejection.call};
  const trace::OperationRecord* launch = find_rejected_launch(process_context.process, failure);
  return create_failed_call_finding(process_context, failure, launch != nullptr ? launch : &bare_launch);
}

std::string format_rejection_summary(const Finding& finding) {
  return std::format("a launch of kernel {} was rejected", finding.kernel);
}

// For a kernel whose other launches ran.
std::optional<Finding> find_unretried_launch(const ProcessContext& process_context, const trace::Kernel& kernel) {
  if (!kernel.unretried_launch || is_capability_probe({.error = kernel.unretried_launch->error})) return std::nullopt;
  Finding finding = create_rejected_launch_finding(process_context, *kernel.unretried_launch);
  finding.summary = format_rejection_summary(finding);
  finding.fingerprint = compute_fingerprint(fingerprint_key::format_rejected_launch(finding.kernel), finding);
  finding.details.push_back(std::format("The driver rejected {} of its {}, and the program did not retry this one.",
                                        format_count(kernel.rejected_count),
                                        format_quantity(kernel.launch_count, "launch")));
  return finding;
}

std::optional<Finding> find_never_executed_kernel(const ProcessContext& process_context, trace::Id id,
                                                  const trace::Kernel& kernel) {
  const incident::Process& process = process_context.process;
  const auto is_launch_of_kernel = [&](const trace::FailedCall& failed_call) {
    const trace::OperationRecord* launch = find_rejected_launch(process, failed_call);
    return launch != nullptr && launch->kernel == id;
  };
  const auto failure = std::ranges::find_if(process.failures, is_launch_of_kernel);
  const bool has_failure_record = failure != process.failures.end();
  // A context with a sticky error rejects every launch.
  if (has_failure_record ? trace::is_sticky_error(failure->error) : process.fault_time != 0) return std::nullopt;
  Finding finding = has_failure_record
                        ? create_failed_call_finding(process_context, *failure, find_rejected_launch(process, *failure))
                    : kernel.unretried_launch
                        ? create_rejected_launch_finding(process_context, *kernel.unretried_launch)
                        : process_context.create_finding(Kind::launch_failed, Severity::warning, 0, 0);
  set_kernel(finding, kernel.name);
  finding.summary = std::format("kernel {} never ran", finding.kernel);
  finding.fingerprint = compute_fingerprint(fingerprint_key::format_kernel_never_ran(finding.kernel), finding);
  finding.details.insert(finding.details.begin(), kernel.launch_count == 1
                                                      ? "The driver rejected its only launch."
                                                      : std::format("The driver rejected all {} of its launches.",
                                                                    format_count(kernel.launch_count)));
  return finding;
}

// Ignores a failed call after which the program continued: it did not cause the program's failure.
std::optional<Finding> find_last_failed_call(const ProcessContext& process_context) {
  const incident::Process& process = process_context.process;
  auto failures = process.failures | std::views::reverse;
  const auto failure = std::ranges::find_if_not(failures, is_capability_probe);
  if (failure == failures.end() || failure->error == incident::kOutOfMemoryError) return std::nullopt;
  const auto is_later = [&](const trace::OperationRecord& record) {
    return record.time > failure->time && !record.rejected;
  };
  constexpr int kMaxCleanupOperations = 4;
  if (std::ranges::count_if(process.operations, is_later) > kMaxCleanupOperations) return std::nullopt;
  const auto is_this_double_free = [&](const trace::Diagnostic& diagnostic) {
    const auto* double_free = std::get_if<trace::DoubleFree>(&diagnostic);
    return double_free != nullptr && double_free->stack == failure->stack;
  };
  if (std::ranges::any_of(process.diagnostics, is_this_double_free)) return std::nullopt;
  Finding finding = create_failed_call_finding(process_context, *failure, find_rejected_launch(process, *failure));
  finding.summary = finding.kernel.empty() ? std::format("{} failed before the program did", failure->call.get_view())
                                           : format_rejection_summary(finding);
  const std::string key = finding.kernel.empty() ? fingerprint_key::format_failed_call(failure->call.get_view())
                                                 : fingerprint_key::format_rejected_launch(finding.kernel);
  finding.fingerprint = compute_fingerprint(key, finding);
  return finding;
}

Finding create_double_free_finding(const ProcessContext& process_context, const trace::DoubleFree& diagnostic) {
  Finding finding =
      process_context.create_finding(Kind::double_free, Severity::warning, diagnostic.buffer.context, diagnostic.time);
  Buffer buffer = build_buffer_info(process_context, diagnostic.buffer, diagnostic.buffer.address,
                                    {.context = diagnostic.buffer.context});
  buffer.freed = false;
  finding.summary = "double free of a " + format_buffer_label(buffer);
  buffer.freed = true;
  finding.called_at = get_user_frames(process_context, diagnostic.stack);
  finding.error = kInvalidValue;
  finding.details.push_back(
      std::format("{} returned {}: the buffer had been freed {} earlier.", diagnostic.call.get_view(),
                  format_error_label(kInvalidValue),
                  format_duration(compute_duration(diagnostic.buffer.freed_time, diagnostic.time))));
  finding.advice.emplace_back(
      "Free it once. Had an allocation reused the address in between, the second call would have freed that one.");
  finding.fingerprint =
      compute_fingerprint(std::format("double-free {} {}", fingerprint_key::format_location(buffer.freed_at),
                                      fingerprint_key::format_location(finding.called_at)),
                          finding);
  finding.kind_details = FreedBufferDetails{std::move(buffer)};
  return finding;
}

}  // namespace

std::vector<Finding> find_failed_calls(const ProcessContext& process_context) {
  std::vector<Finding> findings;
  for (const auto& [id, kernel] : process_context.process.kernels) {
    if (kernel.rejected_count == 0) continue;
    std::optional<Finding> finding = kernel.rejected_count == kernel.launch_count
                                         ? find_never_executed_kernel(process_context, id, kernel)
                                         : find_unretried_launch(process_context, kernel);
    if (finding) findings.push_back(std::move(*finding));
  }
  if (process_context.has_failed() && process_context.process.fault_time == 0) {
    std::optional<Finding> last = find_last_failed_call(process_context);
    if (last && (last->kernel.empty() || !std::ranges::contains(findings, last->kernel, &Finding::kernel))) {
      findings.insert(findings.begin(), std::move(*last));
    }
  }
  std::ranges::move(convert_diagnostics(process_context, create_double_free_finding), std::back_inserter(findings));
  return findings;
}

}  // namespace cuwarden::diagnose
