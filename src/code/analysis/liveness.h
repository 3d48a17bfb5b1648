// Which registers and predicates inserted code may overwrite, and which it may read.
//
// A dead register is not always free: a queued instruction reads its sources and writes its results late. So a second
// analysis follows the scoreboards. Of several instructions in one queue the compiler may give only the last a
// scoreboard, and the registers of the others then count as pending until they are overwritten. So do those of
// matrix instructions.
#pragma once

#include "code/analysis/control_flow_graph.h"
#include "code/sass/encoder.h"
#include "code/sass/register_usage.h"

namespace cuwarden::code {

class Liveness {
 public:
  // `graph` is that of `code`. With `has_unknown_callers`, every register is live at a return.
  Liveness(const ControlFlowGraph& graph, std::span<const InstructionWord> code, int sm, bool has_unknown_callers);

  const RegisterUsage& get_usage(size_t index) const { return usages_[index]; }
  bool has_matrix_instructions() const { return has_matrix_instructions_; }

  // These hold just before instruction `index`, once its own wait for scoreboards is over. Uniform registers are not
  // analyzed for liveness, because the lanes of a diverged warp share them.
  const RegisterSet& get_live_registers(size_t index) const { return states_[index].live; }
  const RegisterSet& get_pending_writes(size_t index) const { return states_[index].pending_writes; }
  RegisterSet get_free_registers(size_t index) const {
    return ~(states_[index].live | states_[index].pending_writes | states_[index].pending_reads);
  }
  // The registers below this exist whatever setmaxnreg has done, because the code has since written the highest of
  // them.
  Register get_register_limit(size_t index) const { return states_[index].register_limit; }

 private:
  struct State {
    RegisterSet live, pending_writes, pending_reads;
    Register register_limit = 0;
  };

  void compute_live_registers(const ControlFlowGraph& graph, bool has_unknown_callers);
  void compute_pending_registers(const ControlFlowGraph& graph, std::span<const InstructionWord> code);

  std::vector<RegisterUsage> usages_;
  std::vector<State> states_;
  bool has_matrix_instructions_ = false;
};

}  // namespace cuwarden::code
