#include "incident/collect/operation_filter.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "incident/model/queries.h"

namespace cuwarden::incident {
namespace {

using trace::OperationRecord;

constexpr size_t kBytesPerOperation = 400;  // as stored, without its arguments

// In decreasing order of priority.
enum class Relevance { same_grid, same_kernel, unrelated };

Relevance compute_relevance(const Process& process, const OperationRecord& operation) {
  if (operation.kind == trace::OperationKind::graph_launch) return Relevance::same_grid;
  if (!process.state) return Relevance::same_kernel;
  const trace::Kernel& kernel = get_kernel(process, operation);
  Relevance relevance = Relevance::unrelated;
  for (const dump::Device& device : process.state->devices) {
    for (const dump::Function& function : device.functions) {
      if (function.name != kernel.name) continue;
      relevance = Relevance::same_kernel;
      for (const dump::Grid& grid : device.grids) {
        if (grid.entry == function.address && matches_grid(operation, kernel, grid)) return Relevance::same_grid;
      }
    }
  }
  return relevance;
}

// Adds to `kept` the candidates that fit in `budget` bytes. Returns true if all relevant ones did. Keeps at most two
// identical operations, which suffices to show that there were several.
bool select_candidates(const std::vector<const OperationRecord*>& candidates, const auto& get_relevance, size_t budget,
                       std::set<const OperationRecord*>& kept) {
  using DuplicateKey =
      std::tuple<trace::Id, trace::Id, trace::Id, trace::Id, Dim3, Dim3, uint64_t, std::vector<std::byte>>;
  std::map<DuplicateKey, int> duplicate_counts;
  std::map<Relevance, std::vector<const OperationRecord*>> ranked;
  for (const OperationRecord* candidate : candidates) {
    if (++duplicate_counts[{candidate->kernel, candidate->graph, candidate->stream, candidate->stack, candidate->grid,
                            candidate->block, candidate->destination, candidate->arguments}] > 2)
      continue;
    ranked[get_relevance(*candidate)].push_back(candidate);
  }
  for (const auto& [relevance, operations] : ranked) {
    if (relevance == Relevance::unrelated) budget = std::min(budget, 32 * kBytesPerOperation);
    for (const OperationRecord* operation : operations) {
      const size_t cost = kBytesPerOperation + 2 * operation->arguments.size();
      if (cost > budget) return relevance == Relevance::unrelated;
      budget -= cost;
      kept.insert(operation);
    }
  }
  return true;
}

std::vector<OperationRecord> copy_operations(const std::set<const OperationRecord*>& kept) {
  std::vector<OperationRecord> copies;
  copies.reserve(kept.size());
  for (const OperationRecord* operation : kept) copies.push_back(*operation);
  return copies;
}

// Returns the operations that could have corrupted a canary. Adds the graph nodes that could have to `kept_nodes`.
std::set<const OperationRecord*> select_canary_writers(Process& process, const FilterLimits& limits,
                                                       std::set<const OperationRecord*>& kept_nodes) {
  const size_t budget = limits.candidate_bytes / 8;
  const auto get_uniform_relevance = [](const OperationRecord&) { return Relevance::same_kernel; };
  std::set<const OperationRecord*> kept;
  process.has_all_writers = true;
  for (const trace::Diagnostic& diagnostic : process.diagnostics) {
    const auto* canary = std::get_if<trace::CorruptedCanary>(&diagnostic);
    if (canary == nullptr) continue;
    std::set<trace::Id> graphs;
    std::vector<const OperationRecord*> nodes;
    std::vector<const OperationRecord*> writers;
    for (const OperationRecord& node : process.graph_nodes) {
      if (!has_pointer_into(node, canary->buffer)) continue;
      graphs.insert(node.graph);
      nodes.push_back(&node);
    }
    for (const OperationRecord& operation : process.operations) {
      if (!is_in_corruption_window(operation, *canary)) continue;
      if (&operation == process.operations.data() && operation.sequence > 1)
        process.has_all_writers = false;  // the ring has wrapped
      if (has_pointer_into(operation, canary->buffer) || writes_address(operation, canary->address) ||
          graphs.contains(operation.graph))
        writers.push_back(&operation);
    }
    process.has_all_writers &= select_candidates(writers, get_uniform_relevance, budget, kept);
    process.has_all_writers &= select_candidates(nodes, get_uniform_relevance, budget, kept_nodes);
  }
  return kept;
}

}  // namespace

void filter_operations(Process& process, const FilterLimits& limits) {
  const std::vector<OperationRecord>& operations = process.operations;
  process.has_all_in_flight =
      operations.empty() || operations.front().sequence == 1 || !is_in_flight(operations.front());
  std::set<const OperationRecord*> kept;
  std::vector<const OperationRecord*> running;

  std::set<trace::Id> busy_streams;
  std::set<uint64_t> rejected_sequences;
  for (const trace::FailedCall& failure : process.failures) rejected_sequences.insert(failure.sequence);
  for (const OperationRecord& operation : operations) {
    const bool is_recent = static_cast<size_t>(&operations.back() - &operation) < limits.last_operations;
    const bool is_stream_head = is_in_flight(operation) && busy_streams.insert(operation.stream).second;
    if (is_recent || is_stream_head || rejected_sequences.contains(operation.sequence)) kept.insert(&operation);
    if (is_in_flight(operation)) running.push_back(&operation);
  }
  const auto get_relevance = [&](const OperationRecord& it) { return compute_relevance(process, it); };
  process.has_all_in_flight &= select_candidates(running, get_relevance, limits.candidate_bytes, kept);

  std::set<const OperationRecord*> running_nodes;
  std::set<const OperationRecord*> kept_nodes;
  for (const OperationRecord* operation : kept) {
    if (operation->kind != trace::OperationKind::graph_launch || !is_in_flight(*operation)) continue;
    for (const OperationRecord* node : list_graph_nodes(process, *operation)) running_nodes.insert(node);
  }
  process.has_all_in_flight &= select_candidates({running_nodes.begin(), running_nodes.end()}, get_relevance,
                                                 limits.candidate_bytes, kept_nodes);

  const std::set<const OperationRecord*> writers = select_canary_writers(process, limits, kept_nodes);
  kept.insert(writers.begin(), writers.end());
  for (OperationRecord& operation : process.operations) {
    if (operation.finished && !writers.contains(&operation)) operation.arguments.clear();
  }
  process.graph_nodes = copy_operations(kept_nodes);
  process.operations = copy_operations(kept);
}

}  // namespace cuwarden::incident
