#include <algorithm>
#include <format>
#include <set>

#include "diagnose/analyzers/analyzers.h"
#include "diagnose/queries/fingerprint.h"
#include "diagnose/queries/frames.h"
#include "diagnose/queries/launches.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"

namespace cuwarden::diagnose {
namespace {

// torch.compile compares each tensor's address with the captured one before a replay, so a new tensor at the address of
// a freed one is the intended input.
bool is_checked_by_framework(const ProcessContext& process_context, const trace::StalePointer& stale) {
  const auto stack = process_context.process.host_stacks.find(stale.replay.stack);
  if (stale.buffer.kind != trace::MemoryKind::tensor || stack == process_context.process.host_stacks.end())
    return false;
  return std::ranges::any_of(stack->second.python, [&](uint32_t index) {
    return process_context.incident.frames[index].file.ends_with("/_inductor/cudagraph_trees.py");
  });
}

Finding create_stale_graph_finding(const ProcessContext& process_context, const trace::StalePointer& stale) {
  const trace::OperationRecord node{stale.node};
  const trace::OperationRecord replay{stale.replay};
  Finding finding =
      process_context.create_finding(Kind::use_after_free, Severity::warning, replay.context, replay.time);
  Buffer buffer = build_buffer_info(process_context, stale.buffer, stale.pointer, {.context = replay.context});
  buffer.offset.reset();
  std::string node_name;
  std::string pointer_name;
  if (node.kind == trace::OperationKind::launch) {
    set_launch_from_candidates(finding, process_context, {CandidateLaunch{&node, &replay}}, true);
    buffer.argument = stale.parameter + 1;
    node_name = "kernel " + finding.kernel;
    pointer_name = std::format("Argument {}", *buffer.argument);
  } else {
    finding.launch = Launch{
        .graph = replay.graph, .replay = replay.number, .launched_at = get_user_frames(process_context, replay.stack)};
    node_name = "a " + format_operation_label(process_context.process, node);
    pointer_name = stale.pointer == node.destination ? "Its destination" : "Its source";
  }
  finding.summary = std::format("graph {} was replayed with a pointer to freed memory in {}", replay.graph, node_name);
  finding.details.push_back(std::format(
      "{} points into a {}: the free came after the capture. A replay uses whatever lies at that address now.",
      pointer_name, format_buffer_label(buffer)));
  finding.advice.emplace_back("Keep the buffer for as long as the graph, or capture the graph again.");
  finding.fingerprint = compute_fingerprint("stale-graph", finding);
  finding.kind_details = FreedBufferDetails{std::move(buffer)};
  return finding;
}

}  // namespace

std::vector<Finding> find_stale_graphs(const ProcessContext& process_context) {
  std::vector<Finding> findings;
  std::set<trace::Id> graphs;
  for (const trace::Diagnostic& diagnostic : process_context.process.diagnostics) {
    const auto* stale = std::get_if<trace::StalePointer>(&diagnostic);
    if (stale == nullptr || is_checked_by_framework(process_context, *stale)) continue;
    if (graphs.insert(stale->replay.graph).second)
      findings.push_back(create_stale_graph_finding(process_context, *stale));
  }
  return findings;
}

}  // namespace cuwarden::diagnose
