#include "incident/collect/access_filter.h"

#include <algorithm>
#include <format>
#include <utility>

#include "incident/collect/saved_cubin.h"
#include "incident/model/queries.h"

namespace cuwarden::incident {
namespace {

using trace::InvalidAccess;

constexpr size_t kMaxAccessLocations = 256;  // of an incident; the trace's size limits the records

// Equal for the instructions of an unrolled or vectorized statement, and in all processes that run the same code.
std::string format_access_location(const Process& process, const InvalidAccess& access,
                                   const std::vector<symbols::Frame>& frames) {
  std::string key =
      std::format("{} {} {} {} {} {} {}", get_kernel(process, access.launch).name, std::to_underlying(access.error),
                  std::to_underlying(access.access), std::to_underlying(access.space), access.buffer.freed_time != 0,
                  access.argument, access.argument == 0 ? access.variable.get_view() : "");
  for (const symbols::Frame& frame : frames) key += std::format(" {}:{}", frame.file, frame.line);
  return key;
}

// Adds the replay's stack, and the node's arguments if only one node can have made the access.
void add_graph_evidence(AccessEvidence& evidence, const Process& process, const InvalidAccess& access) {
  const trace::Operation& launch = access.launch;
  const auto replay = std::ranges::find_if(process.operations, [&](const trace::OperationRecord& operation) {
    return operation.kind == trace::OperationKind::graph_launch && operation.graph == launch.graph &&
           operation.number == launch.number;
  });
  if (replay == process.operations.end()) return;
  evidence.replay_stack = replay->stack;
  std::vector<const trace::OperationRecord*> nodes = list_graph_nodes(process, *replay);
  std::erase_if(nodes, [&](const trace::OperationRecord* node) {
    return node->kernel != launch.kernel || node->grid != launch.grid ||
           (access.argument != 0 && !has_pointer_into(*node, access.buffer));
  });
  if (nodes.size() != 1) return;
  evidence.arguments = nodes.front()->arguments;
  evidence.capture_time = nodes.front()->time;
}

void add_launch_evidence(AccessEvidence& evidence, const Process& process, const InvalidAccess& access) {
  if (access.launch.graph != 0) return add_graph_evidence(evidence, process, access);
  const auto launch = std::ranges::find_if(process.operations, [&](const trace::OperationRecord& operation) {
    return operation.kernel == access.launch.kernel && operation.number == access.launch.number;
  });
  if (launch != process.operations.end()) evidence.arguments = launch->arguments;
}

}  // namespace

void AccessFilter::filter_accesses(Process& process, const std::filesystem::path& trace_path,
                                   size_t max_repeated_count) {
  std::vector<trace::Diagnostic> kept;
  std::map<std::string, size_t> indices_by_location;
  std::map<trace::Id, SavedCubin> cubins;
  size_t repeated_count = 0;
  for (const trace::Diagnostic& diagnostic : process.diagnostics) {
    const auto* access = std::get_if<InvalidAccess>(&diagnostic);
    if (access == nullptr) continue;
    const trace::Id kernel = access->launch.kernel;
    if (cubins.size() == kMaxAccessLocations && !cubins.contains(kernel)) {
      ++process.omitted_access_count;
      continue;
    }
    SavedCubin& cubin = cubins.try_emplace(kernel, trace_path, kernel).first->second;
    AccessEvidence evidence{cubin.resolve_frames(access->section, access->offset)};
    std::string location = format_access_location(process, *access, evidence.frames);
    if (const auto first = indices_by_location.find(location); first != indices_by_location.end()) {
      std::get<InvalidAccess>(kept[first->second]).count += access->count;
      continue;
    }
    if (kept_locations_.contains(location)) {
      if (++repeated_count > max_repeated_count) continue;
    } else if (kept_locations_.size() == kMaxAccessLocations) {
      ++process.omitted_access_count;
      continue;
    }
    add_launch_evidence(evidence, process, *access);
    process.access_evidence[kept.size()] = std::move(evidence);
    indices_by_location[location] = kept.size();
    kept_locations_.insert(std::move(location));
    kept.push_back(diagnostic);
  }
  std::ranges::copy_if(process.diagnostics, std::back_inserter(kept), [](const trace::Diagnostic& diagnostic) {
    return !std::holds_alternative<InvalidAccess>(diagnostic) &&
           !std::holds_alternative<trace::UncheckedKernel>(diagnostic);
  });
  process.diagnostics = std::move(kept);
}

}  // namespace cuwarden::incident
