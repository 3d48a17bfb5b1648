#include <algorithm>
#include <format>
#include <map>
#include <ranges>

#include "base/text.h"
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "diagnose/queries/launches.h"
#include "diagnose/site/thread_groups.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"

namespace cuwarden::diagnose {
namespace {

using incident::Trigger;

// Ordered from the most to the least probable cause of a job's hang.
enum class HangState { in_kernel = 0, in_driver = 1, exited = 2, idle = 3, in_collective = 4 };

struct HangObservation {
  HangState state = HangState::idle;
  Finding finding;
  std::string status_text;  // completes "3 other processes:"
  std::string key;          // of the fingerprint; processes are grouped by it
};

Severity get_hang_severity(Trigger trigger) {
  return trigger == Trigger::inspect ? Severity::note : trigger == Trigger::stall ? Severity::warning : Severity::error;
}

struct ActivityText {
  std::string_view key, singular, plural;
};

ActivityText get_activity_text(ThreadActivity activity) {
  switch (activity) {
    case ThreadActivity::spinning: return {"spinning", "spins at", "spin at"};
    case ThreadActivity::looping: return {"looping", "loops at", "loop at"};
    case ThreadActivity::at_barrier: return {"at-barrier", "waits at the barrier on", "wait at the barrier on"};
    case ThreadActivity::at_warp_sync: return {"awaits-warp", "waits for its warp at", "wait for their warp at"};
    case ThreadActivity::running: break;
  }
  return {"running", "runs at", "run at"};
}

void explain_thread_groups(Finding& finding, const ProcessContext& process_context,
                           const StalledKernel& stalled_kernel) {
  auto& hang = finding.get_details<HangDetails>();
  // A slice's block indices are relative to its origin.
  const bool are_block_indices_valid = process_context.process.rewrite_counters.slices == 0;
  constexpr size_t kMaxGroupsInSentence = 4;
  std::vector<std::string> clauses;
  for (const ThreadGroup& group : stalled_kernel.groups) {
    const symbols::Frame* user_device_frame = find_user_device_frame(group.frames);
    const Frame location = user_device_frame != nullptr
                               ? build_source_frame(process_context.incident, *user_device_frame)
                               : Frame{.offset = group.offset};
    const ActivityText activity_text = get_activity_text(group.activity);
    hang.thread_groups.push_back({group.thread_count, std::string(activity_text.key), location,
                                  are_block_indices_valid ? std::optional(group.block) : std::nullopt, group.thread});
    if (clauses.size() == kMaxGroupsInSentence) continue;
    clauses.push_back(std::format(
        "{} {} {}", clauses.empty() ? format_quantity(group.thread_count, "thread") : format_count(group.thread_count),
        group.thread_count == 1 ? activity_text.singular : activity_text.plural,
        user_device_frame != nullptr ? std::format("line {}", user_device_frame->line)
                                     : "offset " + format_hex(group.offset)));
  }
  if (clauses.empty()) return;
  finding.details.push_back(join_nonempty(clauses, "; ") + ".");
  // Threads at a barrier wait for the looping ones, regardless of either count.
  const ThreadGroup& divergent_group = *std::ranges::min_element(stalled_kernel.groups, {}, &ThreadGroup::activity);
  set_device_frames(finding, process_context.incident, divergent_group.frames);
  if (!finding.location) finding.code_offset = divergent_group.offset;
  if (divergent_group.thread_count == 1 && are_block_indices_valid) {
    hang.divergent_block = divergent_group.block;
    hang.divergent_thread = divergent_group.thread;
    finding.details.push_back(std::format("The divergent thread is {} of block {}.",
                                          format_coordinates(divergent_group.thread),
                                          format_coordinates(divergent_group.block)));
  }
}

void add_host_threads(Finding& finding, const ProcessContext& process_context) {
  const incident::Process& process = process_context.process;
  for (const trace::Thread& thread : process.threads) {
    const auto live_stack = process.live_stacks.find(thread.tid);
    HostThread host_thread{.tid = thread.tid};
    if (live_stack != process.live_stacks.end())
      host_thread.stack = get_user_frames(process_context, live_stack->second);
    const std::string age = format_duration(compute_duration(thread.call_start_time, process_context.incident.time));
    if (thread.in_driver) {
      host_thread.state = std::format("in {} for {}", thread.call, age);
      // Only the recorded stack has Python's frames.
      if (Frames recorded = get_user_frames(process_context, thread.stack); !recorded.empty())
        host_thread.stack = std::move(recorded);
    } else {
      host_thread.state =
          thread.call.empty() ? "in host code" : std::format("in host code, {} after {}", age, thread.call);
      // The live stack shows only the interpreter.
      const Frames last_stack = get_user_frames(process_context, thread.stack);
      if (const auto python = std::ranges::find(last_stack, Language::python, &Frame::language);
          python != last_stack.end()) {
        host_thread.state += ", last seen at " + format_frame_label(*python);
        host_thread.stack.clear();
      }
    }
    finding.get_details<HangDetails>().host_threads.push_back(std::move(host_thread));
  }
}

std::vector<const trace::Stream*> list_stalled_streams(const ProcessContext& process_context) {
  const incident::Job& job = process_context.incident.job;
  std::vector<const trace::Stream*> streams;
  for (const trace::Stream& stream : process_context.process.streams) {
    const auto age = compute_duration(stream.progress_time, process_context.incident.time);
    // The agent has not polled the newest work yet, and it stops polling after a dump.
    const bool is_unpolled = age < std::chrono::milliseconds(200) || process_context.process.fault_time != 0;
    const bool is_running = stream.running || (is_unpolled && stream.completed < stream.queued);
    if (is_running && (age >= job.stall_timeout / 2 || job.trigger == Trigger::inspect)) streams.push_back(&stream);
  }
  std::ranges::sort(streams, {}, &trace::Stream::progress_time);
  return streams;
}

bool explain_hang_from_dump(Finding& finding, const ProcessContext& process_context) {
  if (!process_context.process.state) return false;
  const std::vector<StalledKernel> kernels = group_threads(*process_context.process.state);
  if (kernels.empty()) return false;
  const StalledKernel& stalled_kernel = *std::ranges::min_element(
      kernels, {}, [](const StalledKernel& kernel) { return incident::is_collective_kernel(kernel.kernel.symbol); });
  const std::vector<CandidateLaunch> candidates = set_launch_from_dump(finding, process_context, stalled_kernel.kernel);
  explain_thread_groups(finding, process_context, stalled_kernel);
  if (!finding.location) explain_missing_lines(finding, process_context, candidates);
  return true;
}

// Sets the key of `observation`. Returns a description of the oldest stalled operation, for use if it is not a kernel.
std::string explain_hang_from_progress(HangObservation& observation, const ProcessContext& process_context,
                                       const std::vector<const trace::Stream*>& streams) {
  Finding& finding = observation.finding;
  const incident::Process& process = process_context.process;
  const auto is_stalled = [&](const trace::OperationRecord& record) {
    return std::ranges::contains(streams, record.stream, &trace::Stream::id);
  };
  const auto first = std::ranges::find_if(process.operations, [&](const trace::OperationRecord& record) {
    return incident::is_in_flight(record) && is_stalled(record);
  });
  const trace::OperationRecord* operation = first == process.operations.end() ? nullptr : &*first;
  observation.key = fingerprint_key::format_hang_in_operation(process, operation, {});
  if (operation == nullptr) return "queued work";
  if (first->kind == trace::OperationKind::host_function) return "a host function";
  if (first->kind == trace::OperationKind::external_wait) return "a " + format_operation_label(process, *first);
  std::vector<CandidateLaunch> candidates = list_in_flight_launches(process, UINT64_MAX);
  std::erase_if(candidates,
                [&](const CandidateLaunch& candidate) { return !is_stalled(candidate.get_queued_operation()); });
  candidates = filter_possibly_running(process, std::move(candidates));
  set_launch_from_candidates(finding, process_context, candidates,
                             candidates.size() == 1 && &candidates.front().get_queued_operation() == &*first);
  if (process_context.incident.job.trigger == Trigger::hang) {
    if (const std::string explanation = explain_missing_dump(process); !explanation.empty())
      finding.details.push_back(explanation);
  }
  if (finding.in_flight.empty()) return format_operation_label(process, *first);
  observation.key = fingerprint_key::format_hang_in_operation(process, operation, finding.in_flight);
  return std::format("kernel {} or one queued behind it", finding.in_flight.front().kernel);
}

bool detect_gpu_hang(HangObservation& observation, const ProcessContext& process_context) {
  const std::vector<const trace::Stream*> streams = list_stalled_streams(process_context);
  Finding& finding = observation.finding;
  if (!streams.empty()) finding.gpu = process_context.find_gpu(streams.front()->context);
  std::string description;
  if (!explain_hang_from_dump(finding, process_context)) {
    if (streams.empty()) return false;
    description = explain_hang_from_progress(observation, process_context, streams);
  }
  if (!finding.kernel.empty()) description = "kernel " + finding.kernel;
  if (!finding.kernel.empty() || observation.key.empty())
    observation.key = fingerprint_key::format_hang_in_kernel(finding.kernel);
  const Trigger trigger = process_context.incident.job.trigger;
  const uint64_t end_time =
      process_context.process.fault_time != 0 ? process_context.process.fault_time : process_context.incident.time;
  if (streams.empty() || streams.front()->progress_time > end_time) {
    finding.summary =
        description + (process_context.process.pid == 0 ? " was running when the dump was taken" : " does not finish");
  } else {
    finding.summary =
        std::format("{} {} {}", description, trigger == Trigger::hang ? "did not finish in" : "has been running for",
                    format_duration(compute_duration(streams.front()->progress_time, end_time)));
  }
  const trace::Context* context =
      streams.empty() ? nullptr : process_context.find_device_info(streams.front()->context);
  if (context != nullptr && context->watchdog && trigger != Trigger::hang) {
    finding.advice.push_back("This GPU's watchdog terminates a kernel after a few seconds. " +
                             format_watchdog_advice(process_context.incident.machine, finding));
  }
  observation.state = incident::is_collective_kernel(finding.kernel) ? HangState::in_collective : HangState::in_kernel;
  observation.status_text = "in " + description;
  return true;
}

bool detect_driver_hang(HangObservation& observation, const ProcessContext& process_context) {
  const incident::Job& job = process_context.incident.job;
  const auto min_duration = job.trigger == Trigger::inspect ? std::chrono::seconds(1) : job.stall_timeout / 2;
  const trace::Thread* blocked_thread = nullptr;
  for (const trace::Thread& thread : process_context.process.threads) {
    if (!thread.in_driver || compute_duration(thread.call_start_time, process_context.incident.time) < min_duration)
      continue;
    if (blocked_thread == nullptr || thread.call_start_time < blocked_thread->call_start_time) blocked_thread = &thread;
  }
  if (blocked_thread == nullptr) return false;
  observation.state = HangState::in_driver;
  observation.status_text = "stuck in the driver, in " + blocked_thread->call;
  observation.key = fingerprint_key::format_hang_in_driver(blocked_thread->call);
  observation.finding.summary =
      std::format("a host thread has been stuck in the driver, in {}, for {}", blocked_thread->call,
                  format_duration(compute_duration(blocked_thread->call_start_time, process_context.incident.time)));
  observation.finding.details.emplace_back(
      "No kernel of this process is known to be running. The driver or the GPU may be unresponsive.");
  return true;
}

HangObservation observe_process(const ProcessContext& process_context, bool has_exited) {
  const incident::Incident& incident = process_context.incident;
  HangObservation observation{
      .finding = process_context.create_finding(Kind::hang, get_hang_severity(incident.job.trigger), 0, incident.time)};
  Finding& finding = observation.finding;
  finding.kind_details = HangDetails{};
  if (has_exited) {
    observation.state = HangState::exited;
    observation.status_text = "ended";
    observation.key = fingerprint_key::kHangAfterExit;
    finding.summary = "one process has ended";
  } else if (!detect_gpu_hang(observation, process_context) && !detect_driver_hang(observation, process_context)) {
    observation.status_text = "in host code, with the GPU idle";
    observation.key = fingerprint_key::kHangInHostCode;
    finding.summary = "the GPU is idle while the host does something else";
    if (incident.job.trigger != Trigger::hang) finding.severity = Severity::note;
  }
  if (!has_exited) add_host_threads(finding, process_context);
  finding.fingerprint = compute_fingerprint(observation.key, finding);
  return observation;
}

}  // namespace

Finding find_hang(const incident::Incident& incident) {
  const bool is_any_alive = std::ranges::any_of(incident.processes, &incident::Process::is_alive);
  std::vector<HangObservation> observations;
  for (const incident::Process& process : incident.processes) {
    if (process.contexts.empty() && process.threads.empty() && !process.state) continue;
    observations.push_back(observe_process({incident, process}, is_any_alive && !process.is_alive && !process.state));
  }
  // An idle or exited process is relevant only if the others wait for it.
  const bool has_collective_wait =
      std::ranges::contains(observations, HangState::in_collective, &HangObservation::state);
  if (!has_collective_wait)
    std::erase_if(observations,
                  [](const HangObservation& observation) { return observation.state == HangState::exited; });
  if (observations.empty()) {
    Finding finding{.kind = Kind::hang, .severity = Severity::note, .summary = "the job is not using CUDA"};
    finding.fingerprint = compute_fingerprint(fingerprint_key::kNotUsingCuda, finding);
    return finding;
  }
  std::map<std::string, size_t> counts_by_key;
  for (const HangObservation& observation : observations) ++counts_by_key[observation.key];
  const auto root_cause = std::ranges::min_element(observations, {}, [&](const HangObservation& observation) {
    const bool is_unrelated = observation.state >= HangState::exited && !observation.finding.rank &&
                              observation.state != HangState::in_collective;
    return std::tuple(observation.state == HangState::in_collective && has_collective_wait,
                      observation.state >= HangState::exited, is_unrelated, counts_by_key[observation.key],
                      observation.state);
  });
  Finding finding = root_cause->finding;
  if (has_collective_wait && root_cause->state != HangState::in_collective) {
    finding.severity = get_hang_severity(incident.job.trigger);
    finding.details.emplace_back("Other processes wait in communication kernels, probably for this one.");
  }
  for (const HangObservation& observation : observations) {
    if (&observation != &*root_cause)
      finding.related_processes.push_back(
          {observation.finding.pid.value_or(0), observation.finding.rank, observation.status_text});
  }
  return finding;
}

Finding find_unfinished_run(const incident::Incident& incident) {
  Finding finding{.kind = Kind::unfinished, .summary = "the run never finished"};
  set_kernel(finding, incident.job.last_kernel);
  finding.details.emplace_back(
      "The job and cuwarden both vanished: the machine froze or lost power, or both were killed.");
  if (!finding.kernel.empty()) {
    finding.summary += ", and was last seen in kernel " + finding.kernel;
  }
  if (incident.job.elapsed.count() > 0) finding.elapsed_time = incident.job.elapsed;
  if (incident.machine.gpus.size() == 1) finding.gpu = get_gpu_identity(incident.machine.gpus.front().gpu);
  finding.fingerprint = compute_fingerprint("unfinished", finding);
  return finding;
}

}  // namespace cuwarden::diagnose
