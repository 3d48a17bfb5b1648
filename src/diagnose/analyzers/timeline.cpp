#include <algorithm>
#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/launches.h"

namespace cuwarden::diagnose {

void add_timeline(const incident::Incident& incident, Report& report) {
  constexpr size_t kMaxTimelineEvents = 48;
  const auto finding =
      std::ranges::find_if(report.findings, [](const Finding& candidate) { return candidate.pid.has_value(); });
  if (finding == report.findings.end()) return;
  const incident::Process& process = *std::ranges::find(incident.processes, finding->pid, &incident::Process::pid);
  const uint64_t end_time = process.fault_time != 0 ? process.fault_time : incident.time;
  for (const trace::OperationRecord& operation : process.operations) {
    if (operation.time > end_time) continue;
    using enum TimelineEvent::State;
    TimelineEvent event{format_operation_label(process, operation), operation.stream,
                        compute_duration(operation.time, end_time),
                        operation.rejected   ? rejected
                        : operation.finished ? finished
                                             : in_flight};
    if (const std::optional<Launch>& launch = finding->launch) {
      const bool is_replay = operation.kind == trace::OperationKind::graph_launch && operation.graph == launch->graph;
      if (is_replay ? operation.number == launch->replay
                    : event.label == launch->kernel && operation.number == launch->number) {
        event.state = faulting;
      }
    }
    report.timeline.push_back(std::move(event));
  }
  // Keep the last events, unless that would drop the faulting launch.
  auto& events = report.timeline;
  if (events.size() <= kMaxTimelineEvents) return;
  const size_t faulting_index =
      std::ranges::find(events, TimelineEvent::State::faulting, &TimelineEvent::state) - events.begin();
  events.erase(events.begin(), events.begin() + std::min(events.size() - kMaxTimelineEvents, faulting_index));
  events.resize(kMaxTimelineEvents);
}

}  // namespace cuwarden::diagnose
