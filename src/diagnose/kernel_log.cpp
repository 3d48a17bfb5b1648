#include <algorithm>
#include <format>
#include <map>
#include <set>
#include "base/text.h"
#include "diagnose/analyzers/xids.h"
#include "diagnose/diagnose.h"

namespace cuwarden::diagnose {

Report diagnose_kernel_log(const gpu::KernelLog& log) {
  Report report{.action = log.action};
  std::vector<gpu::XidEvent> events = log.events;
  std::ranges::stable_sort(events, std::greater{}, [](const gpu::XidEvent& candidate) {
    return std::pair(candidate.meaning.cause != gpu::XidCause::earlier_error, candidate.meaning.action);
  });
  std::map<std::string, std::set<std::string>> programs;
  for (const gpu::XidEvent& event : events) {
    report.findings.push_back(create_xid_finding(event));
    for (const gpu::NamedProcess& process : event.processes) {
      if (event.meaning.cause == gpu::XidCause::program && !process.name.empty())
        programs[event.pci].insert(process.name);
    }
  }
  for (const auto& [pci, names] : programs) {
    if (names.size() < 3) continue;
    report.notes.push_back(std::format(
        "{} different programs faulted on GPU {}, which can mean that the GPU is at fault.", names.size(), pci));
  }
  if (log.dropped_line_count > 0)
    report.notes.push_back(
        std::format("{} of further events were omitted.", format_quantity(log.dropped_line_count, "line")));
  const bool are_all_known =
      std::ranges::all_of(events, [](const gpu::XidEvent& candidate) { return candidate.meaning.known; });
  if (events.empty()) {
    report.notes.emplace_back("The log shows no error from the NVIDIA driver.");
  } else if (are_all_known || log.action != gpu::Action::none) {
    report.notes.emplace_back(gpu::get_action_advice(log.action));
  }
  if (!are_all_known)
    report.notes.emplace_back("What an unknown code calls for is not known: look it up in NVIDIA's Xid catalog.");
  const auto most_severe_event =
      std::ranges::find(events, log.action, [](const gpu::XidEvent& candidate) { return candidate.meaning.action; });
  report.next_command = get_action_command(log.action, most_severe_event == events.end() ? "" : most_severe_event->pci);
  return report;
}

}  // namespace cuwarden::diagnose
