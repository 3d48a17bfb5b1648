#include "code/analysis/kernel_properties.h"

#include <algorithm>
#include <array>

#include "code/analysis/control_flow_graph.h"
#include "code/sass/instruction_bits.h"

namespace cuwarden::code {
namespace {

void add_call_properties(KernelProperties& properties, const Cubin& cubin, uint32_t index) {
  const Elf64_Sym symbol = cubin.get_symbol(index);
  const std::string_view name = cubin.get_symbol_name(symbol);
  // A failed assertion destroys the context, so the kernel is never executed twice.
  if (symbol.st_shndx != SHN_UNDEF || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || name == "__assertfail") return;
  (name == "vprintf" ? properties.calls_printf : properties.calls_device_runtime) = true;
}

void add_special_register_properties(KernelProperties& properties, int64_t number) {
  properties.reads_clock |= number == 0x01 || (number >= 0x50 && number <= 0x53);  // CLOCK*, GLOBALTIMER*
  properties.reads_clock |= number >= 0x64 && number <= 0x83;                      // the performance counters
  properties.reads_sm_id |= number == 0x03 || number == 0x43;                      // VIRTID, VIRTUALSMID
}

using Loop = std::pair<size_t, size_t>;  // its first and last instruction

// `possible` assumes that a value propagates through loads, and through instructions whose inputs are not decoded.
enum class DependenceMode { possible, certain };

bool reads_any_register(const Instruction& instruction, const RegisterSet& registers, DependenceMode mode) {
  if (instruction.op == Op::unknown || instruction.op == Op::other || instruction.memory)
    return mode == DependenceMode::possible;
  return std::ranges::any_of(
      std::array{instruction.guard, instruction.a, instruction.b, instruction.c, instruction.p, instruction.q},
      [&](const Operand& operand) { return operand.kind == Operand::Kind::reg && registers[operand.reg]; });
}

struct LoopInfluence {
  bool decides_exit = false;
  bool is_loop_carried = false;
};

// Propagates the result of instruction `source` through one iteration of `loop`. A branch over instruction `poll`
// counts as an exit, because an unoptimized build evaluates `attempt < limit && *flag == 0` that way.
LoopInfluence compute_loop_influence(const ControlFlowGraph& graph, size_t source, size_t poll, const Loop& loop,
                                     DependenceMode mode) {
  LoopInfluence influence;
  RegisterSet dependent = graph[source].writes;
  const size_t length = loop.second - loop.first + 1;
  for (size_t step = 1; step <= length; ++step) {
    const size_t index = loop.first + (source - loop.first + step) % length;
    const Instruction& instruction = graph[index];
    if (!reads_any_register(instruction, dependent.reset(kZeroRegister).reset(kTruePredicate), mode)) {
      const bool must_write =
          instruction.guard == kAlways && instruction.op != Op::call && instruction.op != Op::unknown;
      if (must_write) dependent &= ~instruction.writes;
      continue;
    }
    const auto is_exit = [&](size_t next) { return next < loop.first || next > (index < poll ? poll : loop.second); };
    influence.decides_exit |= instruction.op == Op::exit || std::ranges::any_of(graph.get_successors(index), is_exit);
    influence.is_loop_carried |= index == source;
    dependent |= instruction.writes;
  }
  return influence;
}

// Whether both the value that instruction `poll` reads and a counter can end `loop`.
bool is_counted_wait(const ControlFlowGraph& graph, size_t poll, const Loop& loop) {
  if (!compute_loop_influence(graph, poll, poll, loop, DependenceMode::possible).decides_exit) return false;
  for (size_t index = loop.first; index <= loop.second; ++index) {
    if (graph[index].op != Op::add && graph[index].op != Op::multiply_add) continue;
    const LoopInfluence influence = compute_loop_influence(graph, index, poll, loop, DependenceMode::certain);
    if (influence.is_loop_carried && influence.decides_exit) return true;
  }
  return false;
}

void add_instruction_properties(KernelProperties& properties, Bytes code, int sm) {
  const ControlFlowGraph graph(code, sm);
  for (size_t index = 0; index < graph.size(); ++index) {
    const Instruction& instruction = graph[index];
    if (instruction.op == Op::special) add_special_register_properties(properties, instruction.b.value);
    if (const std::optional<MemoryOperand>& memory = instruction.memory) {
      properties.uses_atomics |= memory->access == AccessType::atomic;
      const bool can_poll = instruction.can_poll() && memory->space != AddressSpace::shared;
      if (const std::optional<Loop> loop = can_poll ? graph.find_enclosing_loop(index) : std::nullopt) {
        properties.has_polling_loop = true;
        properties.can_time_out = properties.can_time_out || is_counted_wait(graph, index, *loop);
      }
    }
    switch (InstructionBits(code.subspan(index * kInstructionSize), sm).get_opcode()) {
      case 0x193 ... 0x196:                                            // SUATOM
      case 0x19b ... 0x1a0: properties.writes_surfaces = true; break;  // SUST, SURED
      case 0x1b6:                                                      // UTMAREDG
      case 0x1bb: properties.uses_atomics = true; break;               // UBLKRED
      default: break;
    }
  }
}

}  // namespace

KernelProperties compute_kernel_properties(const KernelIndex& index, const Function& kernel) {
  const Cubin& cubin = index.get_cubin();
  KernelProperties properties;
  for (const uint32_t callee : index.list_reachable_symbols(kernel)) add_call_properties(properties, cubin, callee);
  for (const Function& function : index.list_reachable_functions(kernel)) {
    add_instruction_properties(properties, function.code, cubin.get_sm());
    for (const auto& [id, value, format] : parse_attributes(index.get_info_section(function))) {
      for (size_t offset = 0; id == attribute::kExternalSymbols && offset < value.size(); offset += 4)
        add_call_properties(properties, cubin, read_value<uint32_t>(value, offset));
    }
  }
  properties.can_time_out |= properties.has_polling_loop && properties.reads_clock;
  properties.uses_device_heap = properties.calls_device_runtime && index.imports_malloc();
  return properties;
}

}  // namespace cuwarden::code
