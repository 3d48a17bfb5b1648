#include "code/analysis/liveness.h"

#include <utility>

namespace cuwarden::code {
namespace {

constexpr Register kMinRegisterLimit = 22;  // setmaxnreg leaves a warp 24 registers or more, of which 2 are reserved

// The registers that queued instructions have yet to access, by scoreboard. kNoScoreboard has a set too.
struct PendingRegisters {
  std::array<RegisterSet, kNoScoreboard + 1> writes, reads;
  Register register_limit = kMinRegisterLimit;

  bool meet_with(const PendingRegisters& other) {
    bool is_changed = other.register_limit < register_limit;
    register_limit = std::min(register_limit, other.register_limit);
    for (size_t scoreboard = 0; scoreboard <= kNoScoreboard; ++scoreboard) {
      is_changed |= (other.writes[scoreboard] & ~writes[scoreboard]).any() ||
                    (other.reads[scoreboard] & ~reads[scoreboard]).any();
      writes[scoreboard] |= other.writes[scoreboard];
      reads[scoreboard] |= other.reads[scoreboard];
    }
    return is_changed;
  }
};

}  // namespace

Liveness::Liveness(const ControlFlowGraph& graph, std::span<const InstructionWord> code, int sm,
                   bool has_unknown_callers)
    : states_(graph.size()) {
  usages_.reserve(graph.size());
  std::bitset<512> scoreboarded_opcodes;
  for (const InstructionWord word : code) {
    const Scheduling scheduling = get_scheduling(word);
    if (scheduling.write_scoreboard != kNoScoreboard || scheduling.read_scoreboard != kNoScoreboard)
      scoreboarded_opcodes.set(word % scoreboarded_opcodes.size());
  }
  for (size_t index = 0; index < graph.size(); ++index) {
    RegisterUsage& usage = usages_.emplace_back(decode_register_usage(get_object_bytes(code[index]), sm, graph[index]));
    // No scoreboard tells when an unknown instruction is done, so it may be a matrix instruction.
    has_matrix_instructions_ |= usage.unit >= ExecutionUnit::matrix || graph[index].op == Op::unknown;
    // Some GPUs queue matrix instructions.
    if (scoreboarded_opcodes[code[index] % scoreboarded_opcodes.size()] &&
        usage.unit != ExecutionUnit::warpgroup_matrix && graph[index].op != Op::call)
      usage.unit = ExecutionUnit::queued;
  }
  compute_live_registers(graph, has_unknown_callers);
  compute_pending_registers(graph, code);
}

void Liveness::compute_live_registers(const ControlFlowGraph& graph, bool has_unknown_callers) {
  for (bool is_changed = true; is_changed;) {
    is_changed = false;
    for (size_t index = graph.size(); index-- > 0;) {
      RegisterSet live;
      if (graph[index].op == Op::ret && has_unknown_callers) live.set();
      for (const uint32_t successor : graph.get_successors(index)) live |= states_[successor].live;
      if (graph[index].guard == kAlways) live &= ~usages_[index].kills;
      live |= usages_[index].reads;
      is_changed |= std::exchange(states_[index].live, live) != live;
    }
  }
}

void Liveness::compute_pending_registers(const ControlFlowGraph& graph, std::span<const InstructionWord> code) {
  const auto apply_instruction = [&](size_t index, PendingRegisters& pending) {
    const Scheduling scheduling = get_scheduling(code[index]);
    const RegisterUsage& usage = usages_[index];
    const Instruction& instruction = graph[index];
    // The compiler overwrites a register only when that is safe, but it knows when two guards exclude each other.
    const RegisterSet kept = instruction.guard != kAlways ? RegisterSet().set() : ~usage.kills;
    State& state = states_[index];
    state.register_limit = pending.register_limit;
    for (size_t scoreboard = 0; scoreboard <= kNoScoreboard; ++scoreboard) {
      if ((scheduling.wait_mask >> scoreboard & 1) != 0) pending.writes[scoreboard] = pending.reads[scoreboard] = {};
      state.pending_writes |= pending.writes[scoreboard];
      state.pending_reads |= pending.reads[scoreboard];
      pending.writes[scoreboard] &= kept;
      pending.reads[scoreboard] &= kept;
    }
    if (instruction.mnemonic == "USETMAXREG") pending.register_limit = kMinRegisterLimit;
    if (instruction.destination < kZeroRegister && usage.kills[instruction.destination])
      pending.register_limit = std::max<Register>(pending.register_limit, instruction.destination + 1);
    if (usage.unit == ExecutionUnit::fixed_latency) return;
    // Predicates are read when the instruction issues.
    const RegisterSet reads = usage.reads & kThreadRegisters;
    // A matrix instruction also has a fixed latency, which no scoreboard covers.
    const bool is_matrix = instruction.mnemonic.ends_with("MMA");
    const uint8_t write_scoreboard = is_matrix ? kNoScoreboard : scheduling.write_scoreboard;
    const bool has_read_scoreboard = !is_matrix && scheduling.read_scoreboard != kNoScoreboard;
    pending.writes[write_scoreboard] |= instruction.writes;
    pending.reads[has_read_scoreboard ? scheduling.read_scoreboard : write_scoreboard] |= reads;
  };
  graph.solve_dataflow<PendingRegisters>(apply_instruction,
                                         [](size_t, size_t, const PendingRegisters&) { return true; });
}

}  // namespace cuwarden::code
