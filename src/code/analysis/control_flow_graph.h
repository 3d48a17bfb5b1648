// The control-flow graph of one function. Each node is an instruction, identified by its index.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "code/sass/instruction.h"

namespace cuwarden::code {

class ControlFlowGraph {
 public:
  // `indirect_targets` are the instructions that indirect branches and calls can reach, if those are known.
  ControlFlowGraph(Bytes code, int sm, std::span<const uint32_t> indirect_targets = {});

  size_t size() const { return instructions_.size(); }
  const Instruction& operator[](size_t index) const { return instructions_[index]; }

  // A call has an edge to its subroutine, and a return to the instruction after every call. Without
  // `indirect_targets`, the edges of an indirect branch are approximate.
  const std::vector<uint32_t>& get_successors(size_t index) const { return successors_[index]; }
  const std::vector<uint32_t>& get_predecessors(size_t index) const { return predecessors_[index]; }
  bool is_approximate() const { return is_approximate_; }
  bool has_single_fallthrough(size_t index) const {
    return successors_[index].size() == 1 && successors_[index][0] == index + 1 && predecessors_[index + 1].size() == 1;
  }

  // Returns the target of a direct branch or call, if it is within the function.
  std::optional<size_t> find_target(size_t index) const;

  // Returns the instructions reachable from `from` before it executes again; includes `from` if it is in a loop.
  std::vector<bool> compute_reachable(size_t from) const;

  // What a thread whose next instruction is `to` has executed since it last started `from`.
  struct PathSummary {
    std::vector<size_t> certain_prefix;  // executed first, once each
    RegisterSet later_writes;            // registers that it may have written after those
    RegisterSet writes;                  // all registers that it may have written
  };
  PathSummary summarize_paths(size_t from, size_t to) const;

  // Propagates a State from the entry along every path to a fixed point. `transfer(index, state)` applies an
  // instruction, `is_edge_feasible(index, to, state)` filters edges, and `state.meet_with(other)` returns true if it
  // changed `state`.
  template <class State, class Transfer, class EdgeFilter>
  void solve_dataflow(Transfer transfer, EdgeFilter is_edge_feasible) const {
    std::map<size_t, State> starts = {{0, {}}};
    for (std::set<size_t> pending = {0}; !pending.empty();) {
      size_t index = pending.extract(pending.begin()).value();
      State state = starts[index];
      for (transfer(index, state); has_single_fallthrough(index) && is_edge_feasible(index, index + 1, state);)
        transfer(++index, state);
      for (const uint32_t to : successors_[index]) {
        if (!is_edge_feasible(index, to, state)) continue;
        const auto [start, added] = starts.try_emplace(to, state);
        if (added || start->second.meet_with(state)) pending.insert(to);
      }
    }
  }

  // Returns the first and last instruction of the innermost loop that contains `index`.
  std::optional<std::pair<size_t, size_t>> find_enclosing_loop(size_t index) const;

 private:
  using Edges = std::vector<std::vector<uint32_t>>;
  static std::vector<bool> traverse_edges(const Edges& edges, size_t start, size_t stop);

  std::vector<Instruction> instructions_;
  Edges successors_;
  Edges predecessors_;
  std::vector<std::pair<size_t, size_t>> loops_;  // the shortest first
  bool is_approximate_ = false;
};

}  // namespace cuwarden::code
