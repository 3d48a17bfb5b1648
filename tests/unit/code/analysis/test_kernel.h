// A kernel of fixtures/code/instruction_forms.cu, decoded for the analyses.
#pragma once

#include "code/analysis/register_recovery.h"
#include "unit/code/cubin_fixtures.h"

namespace cuwarden::code {

constexpr uint32_t kBlockSize = 96;

// A kernel, and its one global access of the given width.
struct TestKernel {
  int sm;
  std::string file;
  ControlFlowGraph graph;
  size_t access = 0;
  uint32_t parameters_offset = sm < 90 ? 0x160 : sm < 100 ? 0x210 : 0x380;

  TestKernel(int sm, std::string_view name, int width)
      : sm(sm),
        file(read_cubin_file(sm)),
        graph(get_function(*Cubin::parse_image(std::as_bytes(std::span(file))), name).code, sm) {
    const auto is_target_access = [&](const std::optional<MemoryOperand>& memory) {
      return memory && memory->space == AddressSpace::global && memory->width == width;
    };
    while (!is_target_access(graph[access].memory)) ++access;
  }

  ThreadInputs make_inputs(Bytes parameters, uint32_t block, uint32_t thread) const {
    ThreadInputs inputs;
    inputs.read_constant = [=, this](unsigned bank, uint64_t offset) -> std::optional<uint8_t> {
      const uint64_t size_offset = offset - (sm < 100 ? 0 : 0x360);
      if (bank == 0 && size_offset < 4) return read_value<uint8_t>(get_object_bytes(kBlockSize), size_offset);
      if (bank != 0 || offset < parameters_offset) return std::nullopt;
      return read_value<uint8_t>(parameters, offset - parameters_offset);
    };
    inputs.read_special_register = [=](unsigned number) { return number == kThreadIndexRegister ? thread : block; };
    return inputs;
  }

  // For a thread stopped at `stop_index`, of which only `registers` are known.
  RecoveredRegisters recover_registers_at(Bytes parameters, uint32_t block, uint32_t thread, size_t stop_index,
                                          const RegisterFile& registers = {}) const {
    return code::recover_registers(graph, access, make_inputs(parameters, block, thread), {stop_index, registers});
  }
};

}  // namespace cuwarden::code
