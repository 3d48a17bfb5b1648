// Reconstructs the values of a thread's registers at its last execution of an earlier instruction.
//
// Registers that cannot have been written since are read directly, and increments of counters are reversed. For the
// rest, constants that follow from the launch are propagated from the function's entry to the start of the last
// single-entry path. That path is then emulated, and each surviving register is merged in at its last write.
#pragma once

#include "code/analysis/control_flow_graph.h"
#include "code/sass/emulator.h"

namespace cuwarden::code {

// A thread's state in a dump.
struct ThreadState {
  std::optional<size_t> next_instruction;  // absent if it has exited, or is in another function
  RegisterFile registers;
  RegisterSet clobbered;  // uniform registers that the rest of its warp may have written since
};

struct RecoveredRegisters {
  enum class Executed { no, maybe, likely, yes };
  Executed executed = Executed::no;
  // Both are valid only if the thread executed the instruction.
  RegisterFile observed;
  RegisterFile deduced;
  std::vector<uint32_t> overflows;  // intermediate values that derive from a signed 32-bit overflow
};

RecoveredRegisters recover_registers(const ControlFlowGraph& graph, size_t instruction_index,
                                     const ThreadInputs& inputs, const ThreadState& thread);

}  // namespace cuwarden::code
