#include "code/analysis/control_flow_graph.h"

namespace cuwarden::code {
namespace {

constexpr size_t kMaxFanOut = 4'000'000;  // total edges out of returns and indirect branches

bool can_fall_through(const Instruction& instruction) {
  const bool is_jump = instruction.op == Op::call ? instruction.target.has_value()
                                                  : instruction.op >= Op::branch && instruction.op <= Op::exit;
  return !is_jump || instruction.may_fall_through || instruction.guard != kAlways || instruction.p != kAlways;
}

}  // namespace

ControlFlowGraph::ControlFlowGraph(Bytes code, int sm, std::span<const uint32_t> indirect_targets) {
  instructions_.reserve(code.size() / kInstructionSize);
  for (size_t index = 0; index + kInstructionSize <= code.size(); index += kInstructionSize) {
    instructions_.push_back(decode_instruction(code.subspan(index), sm));
  }
  successors_.resize(size());
  predecessors_.resize(size());
  const auto add_edge = [&](size_t from, size_t to) {
    if (to >= size()) return;
    successors_[from].push_back(to);
    predecessors_[to].push_back(from);
  };

  std::vector<uint32_t> return_points, labels;
  for (size_t index = 0; index < size(); ++index) {
    const auto to = find_target(index);
    if (to) add_edge(index, *to);
    if (to) labels.push_back(*to);
    if (to && instructions_[index].op == Op::call) return_points.push_back(index + 1);
    if (can_fall_through(instructions_[index])) {
      add_edge(index, index + 1);
    } else {
      labels.push_back(index + 1);
    }
  }
  size_t fan_out = 0;
  for (size_t index = 0; index < size(); ++index) {
    const Op op = instructions_[index].op;
    const bool is_indirect_call = op == Op::call && !instructions_[index].target;
    if (op != Op::ret && op != Op::indirect_branch && !is_indirect_call) continue;
    const bool are_targets_unknown = op == Op::indirect_branch && indirect_targets.empty();
    const std::span<const uint32_t> targets = op == Op::ret         ? std::span<const uint32_t>(return_points)
                                              : are_targets_unknown ? labels
                                                                    : indirect_targets;
    fan_out += targets.size();
    is_approximate_ |= are_targets_unknown || fan_out > kMaxFanOut;
    if (fan_out > kMaxFanOut) break;
    for (const uint32_t to : targets) add_edge(index, to);
  }

  // The branch back from the trampoline of an exit barrier (transform/exit_barrier.h) does not close a loop.
  const auto is_trampoline_end = [&](size_t index, size_t target) {
    return target > 0 && instructions_[index - 1].op == Op::exit && find_target(target - 1) == index - 2 &&
           instructions_[index - 2].mnemonic == "ERRBAR";
  };
  for (size_t index = 0; index < size(); ++index) {
    const size_t target = find_target(index).value_or(size());
    if (instructions_[index].op == Op::branch && target <= index && !is_trampoline_end(index, target))
      loops_.emplace_back(target, index);
  }
  std::ranges::sort(loops_, {}, [](const auto& loop) { return loop.second - loop.first; });
}

std::optional<size_t> ControlFlowGraph::find_target(size_t index) const {
  if (!instructions_[index].target) return std::nullopt;
  const size_t to = index + *instructions_[index].target / static_cast<int64_t>(kInstructionSize);
  return to < size() ? std::optional(to) : std::nullopt;
}

std::vector<bool> ControlFlowGraph::traverse_edges(const Edges& edges, size_t start, size_t stop) {
  std::vector<bool> reached(edges.size());
  for (std::vector<uint32_t> pending = edges[start]; !pending.empty();) {
    const uint32_t index = pending.back();
    pending.pop_back();
    if (reached[index]) continue;
    reached[index] = true;
    if (index != stop) pending.insert(pending.end(), edges[index].begin(), edges[index].end());
  }
  return reached;
}

std::vector<bool> ControlFlowGraph::compute_reachable(size_t from) const {
  return traverse_edges(successors_, from, from);
}

ControlFlowGraph::PathSummary ControlFlowGraph::summarize_paths(size_t from, size_t to) const {
  if (from == to) return {};
  const std::vector<bool> later = compute_reachable(from), earlier = traverse_edges(predecessors_, to, from);
  const auto is_on_path = [&](size_t index) { return later[index] && earlier[index] && index != from; };
  PathSummary summary{{from}};
  std::vector<bool> certain(size());
  for (size_t index = from;;) {
    const auto is_path_successor = [&](size_t next) { return next == to || is_on_path(next); };
    if (std::ranges::count_if(successors_[index], is_path_successor) != 1) break;
    const size_t next = *std::ranges::find_if(successors_[index], is_path_successor);
    if (next == to ||
        std::ranges::any_of(predecessors_[next], [&](size_t other) { return other != index && is_on_path(other); }))
      break;
    summary.certain_prefix.push_back(index = next);
    certain[index] = true;
  }
  for (size_t index = 0; index < size(); ++index) {
    if (is_on_path(index) && !certain[index]) summary.later_writes |= instructions_[index].writes;
  }
  summary.writes = summary.later_writes;
  for (const size_t index : summary.certain_prefix) summary.writes |= instructions_[index].writes;
  return summary;
}

std::optional<std::pair<size_t, size_t>> ControlFlowGraph::find_enclosing_loop(size_t index) const {
  // Out-of-line code also ends in a backward branch, so require that the instruction is reachable from itself.
  const std::vector<bool> later = compute_reachable(index);
  for (const auto& loop : loops_) {
    if (loop.first <= index && index <= loop.second && later[index] && later[loop.first] && later[loop.second])
      return loop;
  }
  return std::nullopt;
}

}  // namespace cuwarden::code
