#include "code/sass/register_usage.h"

#include "code/sass/instruction_bits.h"
#include "code/sass/opcodes.h"
#include "core/one_of.h"

namespace cuwarden::code {
namespace {

constexpr unsigned kFirstQueuedOpcode = 0x100;
constexpr unsigned kFirstControlOpcode = 0x11a;  // from here on, the form does not tell which fields are registers

void add_operand(RegisterSet& set, const Operand& operand, bool wide = false) {
  if (operand.kind == Operand::Kind::reg)
    add_registers(set, operand.reg, wide && operand.reg < kFirstPredicate ? 2 : 1);
}

void add_address(RegisterSet& set, const MemoryOperand& memory) {
  add_registers(set, memory.base, memory.wide ? 2 : 1);
  add_registers(set, memory.uniform, memory.space <= AddressSpace::global ? 2 : 1);
  add_operand(set, memory.enabled);
}

void add_memory_reads(RegisterSet& set, const InstructionBits& bits, const Instruction& instruction) {
  const MemoryOperand& memory = *instruction.memory;
  add_address(set, memory);
  if (instruction.copy_target) add_address(set, *instruction.copy_target);
  if (memory.access == AccessType::read) return;
  const unsigned word_count = std::min((memory.width + 3) / 4, 4);
  add_registers(set, bits.get_register(32), word_count);
  const bool may_have_second_source = memory.access == AccessType::atomic || memory.space == AddressSpace::generic;
  if (may_have_second_source && !bits.get_bit(91)) add_registers(set, bits.get_register(64), word_count);
  if (memory.width == 32) add_registers(set, bits.get_register(16), word_count);
}

void add_arithmetic_reads(RegisterSet& set, const Instruction& instruction) {
  const bool is_product = instruction.op == Op::multiply_add;
  add_operand(set, instruction.a, instruction.wide && !is_product);
  add_operand(set, instruction.b, instruction.wide && !is_product);
  add_operand(set, instruction.c, instruction.wide || (is_product && instruction.high));
  add_operand(set, instruction.p);
  add_operand(set, instruction.q);
}

unsigned get_source_word_count(const OpcodeInfo& info) {
  if (info.mnemonic == "DMMA") return 16;
  if (info.mnemonic == "STAS" || is_texture_fetch(info.opcode)) return 4;
  if (info.mnemonic == "DSETP" || info.opcode >= kFirstControlOpcode || info.op != Op::other) return 2;
  return std::max<unsigned>(info.register_count, 1);
}

bool has_no_register_sources(const OpcodeInfo& info) {
  static const std::bitset<512> opcodes = [] {
    std::bitset<512> result;
    for (unsigned opcode = 0; opcode < result.size(); ++opcode)
      result[opcode] = is_one_of(get_opcode_info(opcode, 90).mnemonic,
                                 {"ACQBULK", "ARRIVES",       "BPT",  "BRA",   "BREAK",     "BSSY", "BSYNC", "CS2R",
                                  "DEPBAR",  "ENDCOLLECTIVE", "EXIT", "FENCE", "LDGDEPBAR", "LDTM", "LEPC",  "MEMBAR",
                                  "NOP",     "PREEXIT",       "S2R",  "VOTE",  "WARPGROUP", "YIELD"});
    return result;
  }();
  return opcodes[info.opcode];
}

// Sparsity metadata and scale factors.
void add_matrix_metadata_reads(RegisterSet& set, const InstructionBits& bits) {
  for (const int field : {40, 48, 52}) add_registers(set, bits.get_register(field), 1);
}

// The first matrix is in registers in form 6. Otherwise both are in shared memory.
void add_warpgroup_reads(RegisterSet& set, const InstructionBits& bits, const Instruction& instruction) {
  set |= instruction.writes;
  add_registers(set, bits.get_register(64), instruction.writes.count());
  if (bits.get_form() == 6) add_registers(set, bits.get_register(24), 4);
  add_registers(set, bits.get_register(40), 1);
}

// Takes every field that can name a source for one. An unused field is 0, so R0 seldom appears dead.
void add_possible_reads(RegisterSet& set, const InstructionBits& bits, const OpcodeInfo& info) {
  if (info.mnemonic == "P2R") set |= bits.get_predicate_mask();
  if (info.mnemonic == "STTM") return add_registers(set, bits.get_register(32), bits.get_tensor_memory_word_count());
  if (info.mnemonic == "QSPC") return add_registers(set, bits.get_register(24), 2);
  if (info.mnemonic == "ERRBAR" || (info.mnemonic == "BAR" && bits.get_form() == 5 && bits.get_bits(77, 3) == 0))
    return;
  // An unused predicate field is 0 too, which would name P0.
  const bool moves_predicates = info.mnemonic == "P2R" || info.mnemonic == "R2P";
  const bool has_no_predicate = moves_predicates || info.mnemonic == "NOP" ||
                                (info.opcode >= 0x020 && info.opcode <= 0x023);  // FMUL, FADD and FFMA
  if (!has_no_predicate) add_operand(set, bits.get_predicate(87));
  if ((info.op > Op::memory && info.op < Op::branch) || info.mnemonic == "PLOP3") {
    add_operand(set, bits.get_predicate(77));
    add_operand(set, bits.get_predicate(68));
  }
  if (info.datapath == kAllUniform || has_no_register_sources(info)) return;
  const unsigned word_count = get_source_word_count(info);
  const bool is_matrix = info.mnemonic.ends_with("MMA");
  add_registers(set, bits.get_register(24), word_count);
  if (moves_predicates && bits.get_form() == 4) return;
  add_registers(set, bits.get_register(64), word_count);
  if (bits.get_form() == 1 || is_matrix || info.opcode >= kFirstControlOpcode)
    add_registers(set, bits.get_register(32), word_count);
  if (is_matrix) add_matrix_metadata_reads(set, bits);
}

RegisterSet get_unmodelled_kills(const Instruction& instruction, const InstructionBits& bits, const OpcodeInfo& info) {
  // The word count of the other shapes is an upper bound.
  if (info.mnemonic == "LDTM" && bits.get_bits(86, 2) == 0) return instruction.writes;
  if (info.mnemonic == "R2P" && bits.get_form() == 4) return instruction.writes;
  const bool may_merge_halves = bits.sm < 80 && info.mnemonic.starts_with('H');
  if (info.op != Op::other || info.opcode >= kFirstControlOpcode || may_merge_halves || info.mnemonic == "R2P")
    return {};
  if (info.register_count == 0) return instruction.writes;
  RegisterSet kills;
  add_registers(kills, instruction.destination, info.mnemonic.starts_with('D') ? 2 : 1);
  return kills;
}

ExecutionUnit get_execution_unit(const Instruction& instruction, const OpcodeInfo& info, int sm) {
  if (info.mnemonic.ends_with("GMMA")) return ExecutionUnit::warpgroup_matrix;
  if (info.mnemonic.ends_with("MMA") && info.datapath != kAllUniform) return ExecutionUnit::matrix;
  // Some GPUs queue double-precision arithmetic, and some that run sm_75 code queue half-precision arithmetic too.
  const bool is_double = info.opcode >= 0x028 && info.opcode <= 0x02b, is_half = info.mnemonic.starts_with('H');
  if ((is_double && sm != 90 && sm != 100) || (is_half && sm < 80)) return ExecutionUnit::queued;
  const bool is_control = info.opcode >= 0x141 && info.opcode < 0x160;
  const bool is_queued = instruction.memory ? info.mnemonic != "ULDC"
                                            : info.opcode >= kFirstQueuedOpcode && !is_control &&
                                                  info.mnemonic != "NOP" && info.mnemonic != "DEPBAR";
  return is_queued ? ExecutionUnit::queued : ExecutionUnit::fixed_latency;
}

}  // namespace

RegisterUsage decode_register_usage(Bytes code, int sm, const Instruction& instruction) {
  if (instruction.op == Op::unknown) return {.reads = instruction.writes, .unit = ExecutionUnit::queued};
  const InstructionBits bits(code, sm);
  const OpcodeInfo& info = get_opcode_info(bits.get_opcode(), sm);
  RegisterUsage usage{.unit = get_execution_unit(instruction, info, sm)};
  add_operand(usage.reads, instruction.guard);
  if (instruction.memory) {
    add_memory_reads(usage.reads, bits, instruction);
    usage.kills = instruction.writes;
  } else if (instruction.op > Op::memory && instruction.op < Op::branch) {
    add_arithmetic_reads(usage.reads, instruction);
    usage.kills = instruction.writes;
  } else if (instruction.op == Op::call && instruction.target) {
    add_operand(usage.reads, instruction.p);
  } else if (usage.unit == ExecutionUnit::warpgroup_matrix) {
    add_warpgroup_reads(usage.reads, bits, instruction);
  } else {
    add_possible_reads(usage.reads, bits, info);
    usage.kills = get_unmodelled_kills(instruction, bits, info);
    if (instruction.op == Op::call) usage.reads |= instruction.writes;
  }
  usage.reads.reset(kTruePredicate);
  return usage;
}

}  // namespace cuwarden::code
