// Maps an address of GPU code to its instruction, frames and kernel, for both faults and hangs.
#pragma once

#include "code/analysis/control_flow_graph.h"
#include "diagnose/site/running_kernel.h"

namespace cuwarden::diagnose {

// An instruction in a function that the dump contains.
struct CodeLocation {
  const dump::Function& function;
  const code::ControlFlowGraph& graph;
  size_t index = 0;

  const code::Instruction& get_instruction() const { return graph[index]; }
  uint64_t get_address(size_t instruction_index) const {
    return function.address + instruction_index * code::kInstructionSize;
  }
  std::optional<size_t> find_index(uint64_t address) const;
};

// A device's code, decoded on demand.
class CodeIndex {
 public:
  explicit CodeIndex(const dump::Device& device) : device_(device) {}

  std::optional<CodeLocation> find_location(uint64_t address);

  // Returns the frames at `address`, followed by those of `callers`.
  std::vector<symbols::Frame> get_frames(uint64_t address, std::span<const uint64_t> callers = {}) const;

  RunningKernel build_running_kernel(uint64_t entry, const dump::Grid* grid) const;

 private:
  const dump::Device& device_;
  std::map<uint64_t, code::ControlFlowGraph> graphs_;
};

}  // namespace cuwarden::diagnose
