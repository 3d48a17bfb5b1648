#include "code/sass/instruction.h"

#include "code/sass/instruction_bits.h"
#include "code/sass/opcodes.h"

namespace cuwarden::code {
namespace {

int64_t decode_relative_target(const InstructionBits& bits) {
  const int64_t words = bits.sm >= 90 ? bits.get_signed_bits(34, 48) * 256 + static_cast<int64_t>(bits.get_bits(16, 8))
                                      : bits.get_signed_bits(34, 48);
  return words * 4 + static_cast<int64_t>(kInstructionSize);
}

void decode_control(const InstructionBits& bits, Instruction& instruction) {
  using enum Op;
  instruction.p = kAlways;
  switch (instruction.op) {
    case branch:
      instruction.p = bits.get_predicate(87);
      instruction.target = decode_relative_target(bits);
      if (bits.get_form() == 2 && instruction.p == kAlways) {
        instruction.p = bits.get_predicate(24, true);
      } else {
        instruction.may_fall_through = bits.get_bits(32, 2) != 0 || bits.get_form() == 2;
      }
      break;
    case call:
      if (bits.get_opcode() == 0x144 && bits.get_form() == 4 && !bits.get_bit(91))
        instruction.target = decode_relative_target(bits);
      [[fallthrough]];
    case indirect_branch:
    case ret:
    case exit: instruction.p = bits.get_predicate(87); break;
    case barrier:  // BAR.ARV does not wait
      if (bits.get_opcode() == 0x11d ? bits.get_bits(77, 3) == 1 : bits.get_form() != 6) instruction.op = other;
      break;
    default: break;
  }
}

}  // namespace

Instruction decode_instruction(Bytes bytes, int sm) {
  using enum Op;
  static const Instruction unknown_instruction{.writes =
                                                   RegisterSet().set().reset(kZeroRegister).reset(kTruePredicate)};
  if (bytes.size() < kInstructionSize || !can_decode(sm)) return unknown_instruction;
  const InstructionBits bits(bytes, sm);
  const OpcodeInfo& info = get_opcode_info(bits.get_opcode(), sm);
  if (info.op == unknown) return unknown_instruction;

  const bool uniform = info.datapath == kAllUniform;
  Instruction instruction{.op = info.op, .mnemonic = info.mnemonic};
  instruction.guard = bits.get_predicate(12, uniform && info.mnemonic != "VOTEU");
  if (info.register_count > 0) instruction.destination = bits.get_register(16, info.datapath != kPerThread);
  for (int index = 0; index < info.predicate_count; ++index)
    instruction.predicate_results[index] =
        InstructionBits::get_predicate_register(bits.get_bits(81 + 3 * index, 3), uniform);

  if (info.op == memory) {
    if (!decode_memory(bits, instruction)) return unknown_instruction;
  } else if (info.op >= branch) {
    decode_control(bits, instruction);
  } else if (info.op != other && !decode_arithmetic(bits, uniform, instruction)) {
    instruction.op = other;
  }

  // A warpgroup's accumulator has 4 registers for each 8 columns.
  const bool has_column_count = bits.get_opcode() == 0x1f0 || bits.get_opcode() == 0x1f3;
  add_writes(instruction, instruction.destination,
             has_column_count                               ? 4 * (bits.get_bits(53, 5) + 1)
             : info.mnemonic == "LDTM"                      ? bits.get_tensor_memory_word_count()
             : instruction.wide && info.register_count == 1 ? 2
                                                            : info.register_count);
  if (is_texture_fetch(info.opcode)) add_writes(instruction, bits.get_register(64), 2);
  for (const Register predicate : instruction.predicate_results) instruction.writes.set(predicate);
  if (info.mnemonic == "R2P") instruction.writes |= bits.get_predicate_mask();
  if (info.op == call && !instruction.target) instruction.writes = unknown_instruction.writes;
  instruction.writes.reset(kTruePredicate);
  return instruction;
}

}  // namespace cuwarden::code
