#include "code/analysis/register_recovery.h"

namespace cuwarden::code {
namespace {

using Executed = RecoveredRegisters::Executed;

constexpr size_t kMaxLinearPathLength = 4096;

// Returns true if the thread can go from `index` to its successor `to`.
bool is_feasible_edge(const ControlFlowGraph& graph, size_t index, size_t to, const RegisterFile& registers) {
  const Instruction& instruction = graph[index];
  if (instruction.op < Op::branch || instruction.op > Op::exit) return true;
  if (instruction.op == Op::call && !instruction.target) return true;
  const auto guard = registers.evaluate_predicate(instruction.guard),
             condition = registers.evaluate_predicate(instruction.p);
  if (guard == false || condition == false) return to == index + 1;
  const bool is_decided = guard && condition && !instruction.may_fall_through;
  if (!is_decided || instruction.op == Op::ret || instruction.op == Op::indirect_branch) return true;
  return to == graph.find_target(index);
}

// Computes the register values that hold before instruction `target` on every path that this thread can take.
struct ConstantPropagation {
  std::vector<bool> reached;
  std::optional<RegisterFile> registers_at_target;  // absent if it is unreachable

  ConstantPropagation(const ControlFlowGraph& graph, const ThreadInputs& inputs, size_t target,
                      std::optional<size_t> excluded = std::nullopt)
      : reached(graph.size()) {
    graph.solve_dataflow<RegisterFile>(
        [&](size_t index, RegisterFile& registers) {
          reached[index] = true;
          if (index == target && registers_at_target) registers_at_target->meet_with(registers);
          if (index == target && !registers_at_target) registers_at_target = registers;
          execute_instruction(graph[index], inputs, registers);
        },
        [&](size_t index, size_t to, const RegisterFile& registers) {
          return index != excluded && is_feasible_edge(graph, index, to, registers);
        });
  }
};

// Returns the instructions that must have executed immediately before `last`, in order, followed by `last`.
std::vector<size_t> find_linear_path(const ControlFlowGraph& graph, size_t last) {
  std::vector<size_t> path = {last};
  while (path.back() != 0 && graph.get_predecessors(path.back()).size() == 1 && path.size() < kMaxLinearPathLength) {
    path.push_back(graph.get_predecessors(path.back())[0]);
  }
  std::ranges::reverse(path);
  return path;
}

struct EmulationResult {
  bool consistent = true;      // false if the thread cannot have taken the path
  size_t decided_from = 0;     // from this instruction on, every branch is known to follow the path
  bool after_barrier = false;  // and a barrier follows, which all lanes of a warp pass if any does
};

// Emulates `path`, excluding its last instruction.
EmulationResult emulate_path(const ControlFlowGraph& graph, const std::vector<size_t>& path, const ThreadInputs& inputs,
                             const RegisterFile& surviving_registers, RecoveredRegisters& recovered) {
  std::vector<RegisterSet> unchanged(path.size(), RegisterSet().set());  // not written from that step on
  for (size_t step = path.size() - 1; step-- > 0;) unchanged[step] = unchanged[step + 1] & ~graph[path[step]].writes;

  RegisterFile& registers = recovered.deduced;
  EmulationResult outcome{registers.merge_values(surviving_registers, unchanged[0]), path[0]};
  for (size_t step = 0; outcome.consistent && step + 1 < path.size(); ++step) {
    const size_t index = path[step], next = path[step + 1];
    const Instruction& instruction = graph[index];
    execute_instruction(instruction, inputs, registers);
    if (registers.has_overflowed(instruction.destination))
      recovered.overflows.push_back(*registers[instruction.destination]);
    outcome.consistent = registers.merge_values(surviving_registers, unchanged[step + 1] & instruction.writes) &&
                         is_feasible_edge(graph, index, next, registers);
    outcome.after_barrier |= instruction.op == Op::barrier && instruction.guard == kAlways;
    if (std::ranges::any_of(graph.get_successors(index),
                            [&](size_t to) { return to != next && is_feasible_edge(graph, index, to, registers); })) {
      outcome = {outcome.consistent, next};
    }
  }
  return outcome;
}

}  // namespace

RecoveredRegisters recover_registers(const ControlFlowGraph& graph, size_t index, const ThreadInputs& inputs,
                                     const ThreadState& thread) {
  RecoveredRegisters recovered;
  if (thread.next_instruction && thread.next_instruction != index &&
      !graph.compute_reachable(index)[*thread.next_instruction])
    return recovered;
  const std::vector<size_t> path = find_linear_path(graph, index);
  const ConstantPropagation from_entry(graph, inputs, path[0]);
  const auto is_always_executed = [&](size_t step) {
    return thread.next_instruction &&
           (thread.next_instruction == step ||
            !ConstantPropagation(graph, inputs, step, step).reached[*thread.next_instruction]);
  };
  // The lane's position was observed, so it takes precedence over the model.
  const bool is_model_consistent = !thread.next_instruction || from_entry.reached[*thread.next_instruction];
  if (is_model_consistent && !from_entry.reached[index]) return recovered;

  RegisterFile surviving_registers;
  if (thread.next_instruction) {
    const ControlFlowGraph::PathSummary summary = graph.summarize_paths(index, *thread.next_instruction);
    recovered.observed = surviving_registers = thread.registers;
    recovered.observed.invalidate_registers(thread.clobbered | summary.writes);
    surviving_registers.invalidate_registers(thread.clobbered | summary.later_writes);
    for (auto step = summary.certain_prefix.rbegin(); step != summary.certain_prefix.rend(); ++step)
      undo_instruction(graph[*step], inputs, surviving_registers);
  }
  recovered.executed = is_model_consistent && is_always_executed(index) ? Executed::yes : Executed::maybe;
  if (is_model_consistent) recovered.deduced = from_entry.registers_at_target.value_or(RegisterFile());
  const EmulationResult outcome = emulate_path(graph, path, inputs, surviving_registers, recovered);
  if (!outcome.consistent) {
    if (recovered.executed == Executed::maybe) return {};
    recovered.deduced = recovered.observed;
    recovered.overflows.clear();
  } else if (recovered.executed == Executed::maybe && is_model_consistent && thread.next_instruction &&
             !std::ranges::contains(path, *thread.next_instruction)) {
    if (outcome.after_barrier || is_always_executed(outcome.decided_from)) recovered.executed = Executed::likely;
  }

  const Instruction& instruction = graph[index];
  for (const Operand& condition : {instruction.guard, instruction.memory ? instruction.memory->enabled : kAlways}) {
    const auto is_true = recovered.deduced.evaluate_predicate(condition);
    if (is_true == false) return {};
    if (!is_true) recovered.executed = Executed::maybe;
  }
  return recovered;
}

}  // namespace cuwarden::code
