#include <algorithm>
#include <format>
#include <set>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/analyzers/xids.h"
#include "diagnose/queries/fingerprint.h"
#include "finding/formatting.h"

namespace cuwarden::diagnose {
namespace {

using gpu::Action;
using incident::GpuEvidence;

// Whether the evidence does not attribute `finding` to the program, so that the GPU could be the cause.
bool is_possible_hardware_fault(const Finding& finding) {
  using enum Kind;
  const std::set kinds{illegal_address, illegal_instruction, launch_failed, hang, unfinished, nondeterminism, xid,
                       gpu_lost,        gpu_faulty};
  return finding.severity == Severity::error && kinds.contains(finding.kind);
}

void prepend_finding(Report& report, Finding finding) {
  report.findings.insert(report.findings.begin(), std::move(finding));
}

void escalate_action(Report& report, Action& most_severe_action, Action action, std::string_view pci) {
  if (action >= Action::reset_gpu && action > most_severe_action) report.next_command = get_action_command(action, pci);
  most_severe_action = std::max(most_severe_action, action);
  report.action = most_severe_action;
}

std::string format_xid_codes(const std::set<int>& codes) {
  std::vector<std::string> texts;
  std::ranges::transform(codes, std::back_inserter(texts), [](int code) { return std::to_string(code); });
  return join_nonempty(texts, ", ");
}

// Xid 13 names whichever process was calling the driver. If the fault were this job's, an agent would have recorded it.
bool is_attributed_to_unrelated_process(const incident::Incident& incident, const gpu::XidEvent& event) {
  constexpr int kKernelException = 13;
  const bool are_all_traced =
      !incident.processes.empty() && std::ranges::none_of(incident.job.processes, &incident::JobProcess::untraced);
  const auto has_faulted = [](const incident::Process& candidate) { return candidate.fault_time != 0; };
  return event.code == kKernelException && are_all_traced && std::ranges::none_of(incident.processes, has_faulted);
}

// A failure of the GPU explains a job that failed or hung, even if no CUDA call returned a sticky error.
bool has_job_failed(const incident::Job& job) {
  return job.trigger == incident::Trigger::hang || job.trigger == incident::Trigger::unfinished ||
         (job.exit && job.exit->is_failure() && !job.interrupted);
}

void add_xid_findings(const incident::Incident& incident, Report& report, Action& most_severe_action) {
  const bool is_explained = report.has_error();
  std::set<int> redundant_codes;
  for (const auto& [event, attribution] : incident.machine.xids) {
    if (attribution == gpu::XidAttribution::other || is_attributed_to_unrelated_process(incident, event)) continue;
    Finding finding = create_xid_finding(event);
    if (const GpuEvidence* evidence = find_gpu_evidence(incident.machine, finding.gpu))
      finding.gpu = get_gpu_identity(evidence->gpu);
    if (attribution == gpu::XidAttribution::probably_job) finding.mark_inferred(InferredField::xid);
    escalate_action(report, most_severe_action, event.meaning.action, event.pci);
    if (event.meaning.action >= Action::reset_gpu) {
      finding.advice.emplace_back(gpu::get_action_advice(event.meaning.action));
      if (attribution == gpu::XidAttribution::unaffected && !has_job_failed(incident.job)) {
        finding.severity = Severity::warning;
        finding.details.emplace_back("This job got no CUDA error from it. The GPU gets no new work.");
        report.findings.push_back(std::move(finding));
      } else {
        prepend_finding(report, std::move(finding));
      }
      continue;
    }
    if (is_explained && event.code && attribution != gpu::XidAttribution::whole_gpu) {
      finding.get_details<HardwareDetails>().is_redundant = true;
      finding.severity = Severity::note;
      redundant_codes.insert(*event.code);
    } else if (attribution == gpu::XidAttribution::whole_gpu) {
      finding.severity = std::min(finding.severity, Severity::warning);
    }
    report.findings.push_back(std::move(finding));
  }
  if (!redundant_codes.empty())
    report.notes.push_back(std::format("The driver logged Xid {}.", format_xid_codes(redundant_codes)));
}

void add_self_test_result(const GpuEvidence& evidence, Report& report, Action& most_severe_action) {
  const gpu::Gpu& gpu = evidence.gpu;
  Finding finding{.gpu = get_gpu_identity(gpu), .kind_details = HardwareDetails{.pci = gpu.pci}};
  if (gpu.lost) {
    escalate_action(report, most_severe_action, Action::reboot, gpu.pci);
    finding.kind = Kind::gpu_lost;
    finding.summary = "the GPU has fallen off the bus";
    finding.get_details<HardwareDetails>().action = Action::reboot;
    finding.advice.emplace_back(gpu::get_action_advice(Action::reboot));
  } else if (evidence.test && evidence.test->verdict == gpu::Verdict::fail) {
    report.next_command = get_action_command(Action::reset_gpu, gpu.pci);
    finding.kind = Kind::gpu_faulty;
    finding.summary = "the GPU failed its self-test";
    finding.details = {capitalize_text(evidence.test->detail) + ".", "Results from this GPU cannot be trusted."};
  } else {
    if (evidence.test) report.notes.push_back(std::format("Self-test afterwards: {}.", evidence.test->detail));
    if (gpu.recovery_action > std::max(most_severe_action, Action::restart_program)) {
      escalate_action(report, most_severe_action, *gpu.recovery_action, gpu.pci);
      report.notes.push_back(
          std::format("The driver asks for recovery. {}", gpu::get_action_advice(most_severe_action)));
    }
    return;
  }
  finding.fingerprint =
      compute_fingerprint(gpu.lost ? fingerprint_key::kGpuLost : fingerprint_key::kSelfTestFailed, finding);
  prepend_finding(report, std::move(finding));
}

std::string format_ordinal(int64_t number) {
  constexpr std::array<std::string_view, 4> kOrdinals{"second", "third", "fourth", "fifth"};
  if (number - 2 < std::ssize(kOrdinals)) return std::string(kOrdinals[number - 2]);
  const int last_digit = number / 10 % 10 == 1 ? 0 : number % 10;
  return std::format("{}{}", number, last_digit == 1 ? "st" : last_digit == 2 ? "nd" : last_digit == 3 ? "rd" : "th");
}

// Hardware faults occur at random locations, while a bug recurs at one. Returns whether `finding` has occurred before.
bool add_recurrence_note(const incident::Job& job, const Finding& finding, Report& report) {
  const auto earlier = job.earlier_fingerprints.find(finding.fingerprint);
  if (earlier == job.earlier_fingerprints.end() || earlier->second < 1) return false;
  const std::string_view location_text = finding.location         ? "at this line"
                                         : finding.kernel.empty() ? "of this kind"
                                                                  : "in this kernel";
  const bool indicates_program = is_possible_hardware_fault(finding) && (finding.location || finding.code_offset);
  report.notes.push_back(std::format("This is the {} {} {}{}.", format_ordinal(int64_t{earlier->second} + 1),
                                     finding.kind == Kind::hang ? "hang" : "crash", location_text,
                                     indicates_program ? ", which points to the program rather than the GPU" : ""));
  return true;
}

void add_other_programs_note(const incident::Job& job, const GpuEvidence& evidence, Report& report) {
  constexpr int64_t kSecondsPerWeek = 7 * 24 * 3600;
  std::set<std::string> programs;
  std::set<std::string> fingerprints;
  for (const gpu::FaultRecord& fault : evidence.earlier_faults) {
    const bool is_unexplained = fault.kind == to_string(Kind::illegal_address) ||
                                fault.kind == to_string(Kind::illegal_instruction) ||
                                fault.kind == to_string(Kind::launch_failed);
    if (is_unexplained && fault.time > job.start_time - kSecondsPerWeek &&
        fingerprints.insert(fault.fingerprint).second)
      programs.insert(fault.program);
  }
  if (programs.size() < 2) return;
  report.notes.push_back(std::format(
      "In the last week {} different programs faulted on this GPU, at different locations. That can be the GPU.",
      programs.size()));
  if (report.next_command.empty())
    report.next_command = "cuwarden check --level memory --gpu " + quote_for_shell(evidence.gpu.pci);
}

void add_operating_condition_notes(const incident::Machine& machine, const gpu::Gpu& gpu, Report& report) {
  constexpr int kSlowdownMarginCelsius = 5;
  constexpr int kBusyUtilizationPercent = 50;
  std::vector<std::string> conditions;
  if (gpu.temperature && gpu.slowdown_temperature &&
      *gpu.temperature >= *gpu.slowdown_temperature - kSlowdownMarginCelsius) {
    conditions.push_back(
        std::format("was at {} C, and slows down at {} C", *gpu.temperature, *gpu.slowdown_temperature));
  }
  for (const std::string& reason : gpu.throttling) {
    if (reason != "power-cap") conditions.push_back(std::format("was throttled ({})", reason));
  }
  if (gpu.ecc_uncorrected > 0U)
    conditions.push_back("has had " + format_quantity(*gpu.ecc_uncorrected, "uncorrected ECC error"));
  if (gpu.remap_failed.value_or(false)) conditions.emplace_back("could not retire a bad row of memory");
  if (!conditions.empty()) report.notes.push_back(std::format("The GPU {}.", join_nonempty(conditions, ", and ")));
  size_t busy_gpu_count = 0;
  double watts = 0;
  for (const GpuEvidence& other : machine.gpus) {
    if (&other.gpu != &gpu && other.gpu.utilization > kBusyUtilizationPercent) ++busy_gpu_count;
    watts += other.gpu.power.value_or(0);
  }
  if (busy_gpu_count > 0) {
    report.notes.push_back(
        std::format("{} also under load, and all drew {:.0f} W: a weak power supply shows only then.",
                    format_quantity(busy_gpu_count, "other GPU") + (busy_gpu_count == 1 ? " was" : " were"), watts));
  }
}

GpuHealth build_gpu_health(const GpuEvidence& evidence) {
  const gpu::Gpu& gpu = evidence.gpu;
  GpuHealth health{get_gpu_identity(gpu), evidence.test ? std::string(gpu::to_string(evidence.test->verdict)) : ""};
  auto& readings = health.readings;
  if (gpu.temperature) readings.emplace_back("temperature", std::format("{} C", *gpu.temperature));
  if (gpu.power) readings.emplace_back("power", std::format("{:.0f} W", *gpu.power));
  if (gpu.power_limit) readings.emplace_back("power limit", std::format("{:.0f} W", *gpu.power_limit));
  if (gpu.memory_used) readings.emplace_back("memory used", format_bytes(*gpu.memory_used));
  if (gpu.ecc_uncorrected) readings.emplace_back("uncorrected ECC errors", format_count(*gpu.ecc_uncorrected));
  if (!gpu.throttling.empty()) readings.emplace_back("throttling", join_nonempty(gpu.throttling, ", "));
  return health;
}

bool is_used_by_job(const incident::Incident& incident, const GpuEvidence& evidence) {
  for (const incident::Process& process : incident.processes) {
    for (const trace::Context& context : process.contexts) {
      if (find_gpu_evidence(incident.machine, ProcessContext{incident, process}.find_gpu(context.id)) == &evidence)
        return true;
    }
  }
  return evidence.test.has_value();
}

}  // namespace

void add_hardware_findings(const incident::Incident& incident, Report& report) {
  const std::optional<Finding> program_error =
      report.has_error() ? std::optional(report.findings.front()) : std::nullopt;
  Action most_severe_action = Action::none;
  add_xid_findings(incident, report, most_severe_action);
  for (const GpuEvidence& evidence : incident.machine.gpus) {
    if (!is_used_by_job(incident, evidence)) continue;
    report.health.push_back(build_gpu_health(evidence));
    add_self_test_result(evidence, report, most_severe_action);
  }
  const bool is_recurring = program_error && add_recurrence_note(incident.job, *program_error, report);
  if (report.findings.empty() || !is_possible_hardware_fault(report.findings.front())) return;
  if (const GpuEvidence* evidence = find_gpu_evidence(incident.machine, report.findings.front().gpu)) {
    if (!is_recurring) add_other_programs_note(incident.job, *evidence, report);
    add_operating_condition_notes(incident.machine, evidence->gpu, report);
  }
}

}  // namespace cuwarden::diagnose
