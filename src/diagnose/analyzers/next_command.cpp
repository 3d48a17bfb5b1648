#include <algorithm>
#include <format>
#include <utility>
#include "base/secrets.h"
#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"

namespace cuwarden::diagnose {
namespace {

std::string format_rerun_command(const incident::Job& job, std::string_view options) {
  constexpr size_t kMaxLength = 300;
  std::vector<std::string> quoted_arguments;
  std::ranges::transform(mask_secrets(job.command), std::back_inserter(quoted_arguments), quote_for_shell);
  const std::string command = join_nonempty(quoted_arguments, " ");
  const bool is_pasteable = !command.empty() && command.size() <= kMaxLength &&
                            escape_control_characters(command) == command && !command.contains(kSecretMask);
  const std::string cd_prefix =
      job.working_directory.empty() ? "" : "cd " + quote_for_shell(job.working_directory) + " &&";
  return join_nonempty({cd_prefix, "cuwarden run", std::string(options), "--", is_pasteable ? command : "COMMAND"},
                       " ");
}

// Returns the options of `run` with which a write at `buffer.offset` faults.
std::string select_guard_options(const Buffer& buffer) {
  constexpr uint64_t kDefaultAlignment = 512;
  if (buffer.offset < 0) return "--guard=front";
  const uint64_t alignment = buffer.size & -buffer.size;  // the largest with which it ends at unmapped memory
  return alignment < kDefaultAlignment ? std::format("--guard --guard-align={}", alignment) : "--guard";
}

// Returns false if an option excluded a check or a launch.
bool is_fully_sanitized(const incident::Job& job) {
  if (!job.sanitizer) return false;
  const auto& unchecked_launches = job.sanitizer->counters.unchecked_launches;
  return job.sanitizer->checks.memory && job.sanitizer->checks.uninit &&
         unchecked_launches[std::to_underlying(trace::UncheckedReason::over_budget)] == 0 &&
         unchecked_launches[std::to_underlying(trace::UncheckedReason::not_selected)] == 0;
}

// Returns the options under which the job's memory has the same layout and contents again.
std::string format_checking_options(const incident::Job& job) {
  return join_nonempty({job.guarded ? "--guard" : "", job.sanitizer ? "--sanitize" : ""}, " ");
}

// Returns the options of `run` that would identify the thread, line or buffer that a GPU fault's report lacks, or "".
// They always include --sanitize: --guard alone gives new buffers other memory, so a fault that an uninitialized index
// caused would disappear unexplained.
std::string_view select_checking_options(const incident::Job& job, const Finding& finding) {
  const auto* fault = finding.find_details<FaultDetails>();
  if (fault == nullptr || fault->detector != Detector::hardware) return "";
  const std::optional<Buffer>& buffer = fault->buffer;
  const std::string_view sanitize_option = is_fully_sanitized(job) ? "" : "--sanitize";
  if (finding.kind == Kind::shared_out_of_bounds) return fault->access.thread ? "" : sanitize_option;
  if (finding.kind != Kind::illegal_address && finding.kind != Kind::out_of_bounds) return "";
  if (buffer && buffer->offset && !buffer->slab_owner && !finding.is_inferred(InferredField::buffer)) return "";
  // --guard also covers the kernels that cannot be instrumented.
  return sanitize_option.empty() && !job.guarded ? "--guard --sanitize" : sanitize_option;
}

std::string select_next_command(const incident::Incident& incident, const Finding& finding) {
  using incident::Trigger;
  const incident::Job& job = incident.job;
  const auto is_dump_disabled_by_option = [](const incident::Process& candidate) {
    return candidate.dump_disabled_reason == trace::DumpDisabledReason::by_option;
  };
  const Buffer* buffer = finding.find_buffer();
  const auto* fault = finding.find_details<FaultDetails>();
  const auto* mismatch = finding.find_details<NondeterminismDetails>();
  const auto* memory_usage = finding.find_details<MemoryUsageDetails>();
  if (fault != nullptr && fault->detector == Detector::canary) {
    const bool is_unchecked_writer =
        is_fully_sanitized(job) || !finding.called_at.empty();  // such as a copy or a memset
    return format_rerun_command(job, is_unchecked_writer ? select_guard_options(*buffer) : "--sanitize");
  }
  if (finding.kind == Kind::launch_timeout) return format_rerun_command(job, "--slice");
  if (finding.kind == Kind::unfinished || (mismatch != nullptr && mismatch->cause == MismatchCause::hardware))
    return "cuwarden check --level burn";
  if (mismatch != nullptr && mismatch->can_be_uninitialized_read) return format_rerun_command(job, "--sanitize");
  if (finding.kind == Kind::hang && (job.trigger == Trigger::stall || job.trigger == Trigger::inspect)) {
    if (finding.kernel.empty() && finding.in_flight.empty())
      return job.trigger == Trigger::stall ? "cuwarden inspect" : "cuwarden status";
    return std::format("cuwarden inspect {} --dump  # ends the job, and shows the kernel's lines",
                       finding.pid.value_or(0));
  }
  if (memory_usage != nullptr && !memory_usage->consumers.empty() && memory_usage->consumers.front().pid)
    return "cuwarden status";

  if (finding.error && finding.severity == Severity::error && !finding.is_from_sanitizer() &&
      std::ranges::any_of(incident.processes, is_dump_disabled_by_option)) {
    return format_rerun_command(job, format_checking_options(job));
  }
  if (const std::string_view options = select_checking_options(job, finding); !options.empty())
    return format_rerun_command(job, options);
  if (incident.directory.empty()) return format_rerun_command(job, format_checking_options(job));
  return std::format("cuwarden explain {} --html > crash.html", quote_for_shell(incident.directory.string()));
}

}  // namespace

void add_next_command(const incident::Incident& incident, Report& report) {
  report.next_command = select_next_command(incident, report.findings.front());
}

}  // namespace cuwarden::diagnose
