#include "diagnose/analyzers/xids.h"

#include <format>
#include <ranges>

#include "base/text.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/process_context.h"
#include "finding/formatting.h"

namespace cuwarden::diagnose {
namespace {

using gpu::Action;

std::string_view describe_fault_source(gpu::XidCause source) {
  switch (source) {
    case gpu::XidCause::program: return "The probable cause is the program.";
    case gpu::XidCause::driver: return "The probable cause is the driver or its firmware.";
    case gpu::XidCause::hardware: return "The probable cause is the hardware.";
    case gpu::XidCause::earlier_error: return "It follows from an earlier error.";
    case gpu::XidCause::unknown: break;
  }
  return {};
}

std::string format_xid_context(const gpu::XidEvent& event) {
  constexpr size_t kMaxListedProcesses = 3;
  std::vector<std::string> processes;
  for (const gpu::NamedProcess& process : event.processes | std::views::take(kMaxListedProcesses)) {
    processes.push_back(process.name.empty() ? std::format("pid {}", process.pid)
                                             : std::format("{} (pid {})", process.name, process.pid));
  }
  const std::string process_list =
      join_nonempty(processes, ", ") + (event.processes.size() > kMaxListedProcesses ? " and others" : "");
  const std::string text =
      join_nonempty({event.count > 1 ? "in " + format_quantity(event.count, "line") : "",
                     event.time_text.empty() ? "" : (event.count > 1 ? "from " : "at ") + event.time_text,
                     process_list.empty() ? "" : "for " + process_list,
                     event.address ? "about the page at " + format_hex(*event.address) : ""},
                    ", ");
  return text.empty() ? "" : std::format("Logged {}.", text);
}

}  // namespace

Finding create_xid_finding(const gpu::XidEvent& event) {
  const gpu::XidMeaning& meaning = event.meaning;
  Finding finding{.kind = event.code ? Kind::xid : Kind::gpu_lost,
                  .severity = meaning.action != Action::none        ? Severity::error
                              : meaning.known && !is_warning(event) ? Severity::note
                                                                    : Severity::warning,
                  .summary = event.code ? std::format("Xid {}: {}", *event.code, meaning.text) : meaning.text,
                  .kind_details = HardwareDetails{
                      .xid = event.code, .pci = event.pci, .action = meaning.action, .log_line_count = event.count}};
  if (!event.pci.empty() || !event.uuid.empty()) finding.gpu = Gpu{.pci = event.pci, .uuid = event.uuid};
  for (const std::string& sentence : {format_xid_context(event), std::string(describe_fault_source(meaning.cause))}) {
    if (!sentence.empty()) finding.details.push_back(sentence);
  }
  if (!meaning.known && !event.message.empty()) finding.details.push_back("Driver message: " + event.message);
  finding.fingerprint = compute_fingerprint(fingerprint_key::format_xid(event), finding);
  return finding;
}

std::string get_action_command(Action action, std::string_view pci) {
  if (action == Action::none) return "cuwarden status";
  if (action == Action::restart_program) return "cuwarden run -- COMMAND";
  return pci.empty() ? "cuwarden recover" : "cuwarden recover --gpu " + quote_for_shell(pci);
}

}  // namespace cuwarden::diagnose
