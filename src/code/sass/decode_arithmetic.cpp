#include "code/sass/instruction_bits.h"

namespace cuwarden::code {
namespace {

using Kind = Operand::Kind;

// Decodes the operand layout that most instructions share. One of b and c is the register at bit 64. The other is at
// bit 32 and may be of any kind.
class OperandDecoder {
 public:
  OperandDecoder(const InstructionBits& bits, bool uniform) : bits_(bits), uniform_(uniform) {}

  bool is_known_form() const {
    return bits_.get_form() != 0 && (get_operand_at_32(false).kind != Kind::constant || !bits_.get_bit(91));
  }
  Operand get_operand_a(bool negatable = false) const {
    return get_register_operand(24, negatable && bits_.get_bit(72));
  }
  Operand get_operand_b(bool negatable = false) const {
    return is_swapped() ? get_operand_at_64(negatable) : get_operand_at_32(negatable);
  }
  Operand get_operand_c(bool negatable = false) const {
    return is_swapped() ? get_operand_at_32(negatable) : get_operand_at_64(negatable);
  }
  Operand get_predicate(int first_bit) const { return bits_.get_predicate(first_bit, uniform_); }

  Operand get_operand_at_32(bool negatable) const {
    const bool negated = negatable && bits_.get_bit(63);
    switch (bits_.get_form()) {
      case 1: return get_register_operand(32, negated);
      case 2:
      case 4: return {.kind = Kind::immediate, .value = bits_.get_signed_bits(32, 32)};
      case 3:
      case 5:
        return {Kind::constant, negated, static_cast<uint8_t>(bits_.get_bits(54, 5)), kZeroRegister,
                bits_.get_signed_bits(40, 14) * 4};
      default: return {.negated = negated, .reg = bits_.get_register(32, true)};
    }
  }

 private:
  bool is_swapped() const { return bits_.get_form() == 2 || bits_.get_form() == 3 || bits_.get_form() == 7; }
  Operand get_operand_at_64(bool negatable) const { return get_register_operand(64, negatable && bits_.get_bit(75)); }
  Operand get_register_operand(int first_bit, bool negated) const {
    return {.negated = negated, .reg = bits_.get_register(first_bit, uniform_)};
  }

  const InstructionBits& bits_;
  bool uniform_;
};

bool decode_move(const InstructionBits& bits, const OperandDecoder& operands, Instruction& instruction) {
  if (instruction.mnemonic == "R2UR") {  // in its plain form, the compiler has proved that all lanes hold one value
    instruction.b = operands.get_operand_a();
    return bits.get_bits(81, 7) == 7;
  }
  instruction.b = operands.get_operand_at_32(false);
  if (instruction.mnemonic == "HFMA2") {  // -0 * 0 + b is how the compiler loads an immediate on an idle pipeline
    return bits.get_form() == 2 && operands.get_operand_a().reg == kZeroRegister &&
           operands.get_operand_b().reg == kZeroRegister && bits.get_bits(72, 19) == 1;
  }
  if (bits.get_form() == 2) {
    instruction.wide = true;
    instruction.b.value = static_cast<int64_t>(bits.get_bits(24, 64));
    return true;
  }
  instruction.wide = bits.sm >= 100 && bits.get_bit(80);
  return instruction.mnemonic == "UMOV" || bits.get_bits(72, 4) == 0xf;
}

bool decode_select(const InstructionBits& bits, const OperandDecoder& operands, Instruction& instruction) {
  instruction.a = operands.get_operand_a();
  instruction.b = operands.get_operand_at_32(false);
  instruction.p = operands.get_predicate(87);
  if (bits.sm < 100) return true;
  // The 64-bit forms have distinct form numbers.
  const bool uniform = instruction.mnemonic == "USEL";
  instruction.wide = bits.get_form() == 2 || bits.get_form() == 3 || bits.get_form() == (uniform ? 6 : 7);
  if (bits.get_form() == 2) instruction.b.value = bits.get_signed_bits(32, 33);
  if (bits.get_form() == 3) instruction.b = {.reg = bits.get_register(32, uniform)};
  return true;
}

bool decode_add(const InstructionBits& bits, const OperandDecoder& operands, Instruction& instruction) {
  const bool has_three_inputs = instruction.mnemonic.ends_with('3');
  instruction.a = operands.get_operand_a(instruction.mnemonic != "VIADD");
  instruction.b = operands.get_operand_b(true);
  if (instruction.mnemonic == "VIADD") return bits.get_bits(72, 9) == 0;
  if (has_three_inputs) instruction.c = operands.get_operand_c(true);
  instruction.wide = has_three_inputs ? bits.get_opcode() == 0x097 : bits.get_bit(73);
  instruction.extended = bits.get_bit(74);
  if (instruction.extended) instruction.p = operands.get_predicate(87);
  if (instruction.extended && has_three_inputs) instruction.q = operands.get_predicate(77);
  return true;
}

bool decode_min_max(const InstructionBits& bits, bool uniform, const OperandDecoder& operands,
                    Instruction& instruction) {
  const bool has_addend = instruction.mnemonic == "VIADDMNMX";
  instruction.a = operands.get_operand_a();
  if (has_addend) instruction.b = operands.get_operand_b(true);
  instruction.c = has_addend ? operands.get_operand_c() : operands.get_operand_b();
  instruction.p = operands.get_predicate(87);
  if (instruction.mnemonic != "IMNMX") {
    instruction.is_signed = bits.get_bit(72);
    return bits.get_bits(73, 2) == 0 && !bits.get_bit(76);
  }
  instruction.is_signed = bits.get_bit(73);
  if (bits.sm < 100) return true;
  instruction.wide = bits.get_bit(74);
  instruction.predicate_results = {InstructionBits::get_predicate_register(bits.get_bits(81, 3), uniform),
                                   InstructionBits::get_predicate_register(bits.get_bits(84, 3), uniform)};
  return bits.get_bits(77, 4) == 0xf;
}

}  // namespace

bool decode_arithmetic(const InstructionBits& bits, bool uniform, Instruction& instruction) {
  const OperandDecoder operands(bits, uniform);
  switch (instruction.op) {
    case Op::move: return decode_move(bits, operands, instruction) && operands.is_known_form();
    case Op::select:
      return decode_select(bits, operands, instruction) && (operands.is_known_form() || instruction.wide);
    case Op::add: return decode_add(bits, operands, instruction) && operands.is_known_form();
    case Op::min_max: return decode_min_max(bits, uniform, operands, instruction) && operands.is_known_form();
    case Op::special:
      instruction.b = {.kind = Kind::immediate, .value = static_cast<int64_t>(bits.get_bits(72, 8))};
      instruction.wide = instruction.mnemonic == "CS2R" && bits.get_bit(80);
      return true;
    case Op::absolute: instruction.b = operands.get_operand_b(); return operands.is_known_form();
    case Op::shift_add:
      instruction.a = operands.get_operand_a(true);
      instruction.b = operands.get_operand_b(true);
      instruction.amount = bits.get_bits(75, 5);
      instruction.high = bits.get_bit(80);
      instruction.is_signed = bits.get_bit(73);  // replaces c
      if (instruction.high && !instruction.is_signed) instruction.c = operands.get_operand_c();
      instruction.extended = bits.get_bit(74);
      if (instruction.extended) instruction.p = operands.get_predicate(87);
      return operands.is_known_form();
    case Op::multiply_add:
      instruction.a = operands.get_operand_a();
      instruction.b = operands.get_operand_b();
      instruction.c = operands.get_operand_c(true);
      instruction.is_signed = bits.get_bit(73);
      instruction.wide = bits.get_bits(0, 2) == 1;
      instruction.high = bits.get_bits(0, 2) > 1;
      instruction.extended = bits.get_bit(74);
      if (instruction.extended) instruction.p = operands.get_predicate(87);
      return operands.is_known_form();
    case Op::compare:
      instruction.a = operands.get_operand_a();
      instruction.b = operands.get_operand_b();
      instruction.p = operands.get_predicate(87);
      instruction.extended = bits.get_bit(72);
      if (instruction.extended) instruction.q = operands.get_predicate(68);
      instruction.is_signed = bits.get_bit(73);
      instruction.amount = bits.get_bits(74, 2);
      instruction.table = bits.get_bits(76, 3);
      instruction.wide = bits.sm >= 100 && bits.get_bit(80);
      return operands.is_known_form();
    default: break;
  }
  if (instruction.mnemonic.ends_with("PLOP3")) {
    instruction.a = operands.get_predicate(87);
    instruction.b = operands.get_predicate(77);
    instruction.c = bits.get_predicate(68, uniform || bits.get_bit(67));
    instruction.table = bits.get_bits(64, 3) | bits.get_bits(72, 5) << 3;
    return true;
  }
  instruction.a = operands.get_operand_a();
  instruction.b = operands.get_operand_b();
  instruction.c = operands.get_operand_c();
  if (instruction.op == Op::logic) {
    instruction.table = bits.get_bits(72, 8);
    instruction.p = operands.get_predicate(87);
    return operands.is_known_form() && !bits.get_bit(80);
  }
  if (instruction.op == Op::permute) return operands.is_known_form() && bits.get_bits(72, 3) == 0;
  instruction.is_signed = !bits.get_bit(73);
  instruction.high = bits.get_bit(80);
  instruction.table = (bits.get_bit(76) ? Instruction::kShiftRight : 0) |
                      (bits.get_bit(75) ? Instruction::kShiftWrap : 0) |
                      (bits.get_bit(74) ? 0 : Instruction::kShiftLong);
  return operands.is_known_form();
}

}  // namespace cuwarden::code
