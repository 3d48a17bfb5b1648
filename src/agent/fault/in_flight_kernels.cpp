#include "agent/fault/in_flight_kernels.h"

#include <algorithm>
#include <set>

#include "agent/runtime/agent_state.h"
#include "trace/reader.h"

namespace cuwarden::agent {
namespace {

// These count even if they seem finished, as a kernel whose last store faults does for a while.
constexpr ptrdiff_t kRecentOperationCount = 64;

std::optional<std::unordered_set<size_t>> read_in_flight_kernels() try {
  trace::Snapshot record = trace::read_snapshot(get_process().stem + trace::kTraceSuffix);
  const auto is_overwritten = [&](const trace::Stream& stream) {
    return stream.completed < stream.queued && stream.queued < record.operations.front().sequence;
  };
  if (record.operations.empty() || std::ranges::any_of(record.streams, is_overwritten)) return std::nullopt;

  std::set<Id> kernels;
  std::set<Id> graphs;
  for (const trace::OperationRecord& operation : record.operations) {
    if (operation.finished && &record.operations.back() - &operation >= kRecentOperationCount) continue;
    if (operation.kind == trace::OperationKind::launch) kernels.insert(operation.kernel);
    if (operation.kind == trace::OperationKind::graph_launch) graphs.insert(operation.graph);
  }
  for (const trace::OperationRecord& node : record.graph_nodes) {
    if (graphs.contains(node.graph)) kernels.insert(node.kernel);
  }
  std::unordered_set<size_t> hashes;
  for (const Id kernel : kernels) {
    const std::string_view name = record.kernels[kernel].name;
    if (name.empty()) return std::nullopt;
    hashes.insert(std::hash<std::string_view>()(name));
  }
  return hashes;
} catch (const std::runtime_error&) {
  return std::nullopt;  // the session directory was removed
}

}  // namespace

bool InFlightKernels::may_contain(std::string_view kernel) {
  if (!std::exchange(has_read_trace_, true)) hashes_ = read_in_flight_kernels();
  return !hashes_ || hashes_->contains(std::hash<std::string_view>()(kernel));
}

}  // namespace cuwarden::agent
