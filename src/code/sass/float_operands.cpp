#include "code/sass/float_operands.h"

#include "code/sass/instruction_bits.h"
#include "core/one_of.h"

namespace cuwarden::code {

std::optional<FloatOperands> decode_float_operands(Bytes code, int sm, const Instruction& instruction) {
  const std::string_view name = instruction.mnemonic;
  if (instruction.op != Op::other || name.empty() || !std::string_view("DFHIM").contains(name[0])) return std::nullopt;
  const InstructionBits bits(code, sm);
  const Register first = bits.get_register(24), third = bits.get_register(64);
  const Register second = bits.get_form() == 1 ? bits.get_register(32) : kZeroRegister;
  FloatOperands operands;
  bool has_wide_sources = name[0] == 'D';
  operands.has_wide_result = has_wide_sources && name != "DSETP";
  if (is_one_of(name, {"FFMA", "HFMA2", "DFMA"})) {
    operands.sources = {first, second, third};
  } else if (name == "DADD") {
    operands.sources = {first, bits.get_form() == 1 ? third : kZeroRegister, kZeroRegister};
  } else if (is_one_of(name, {"FADD", "FMUL", "FMNMX", "HADD2", "HMUL2", "HMNMX2", "DMUL", "F2FP"})) {
    operands.sources = {first, second, kZeroRegister};
  } else if (is_one_of(name, {"FSET", "FSETP", "HSET2", "HSETP2", "DSETP"})) {
    operands.sources = {first, second, kZeroRegister};
    operands.combined_predicate = bits.get_predicate(87);
  } else if (is_one_of(name, {"F2F", "F2I", "FRND", "I2F", "I2FP", "MUFU"})) {
    operands.sources[0] = second;
    operands.has_float_sources = name[0] != 'I';
    const bool has_wide_form = bits.get_opcode() >= 0x110;
    has_wide_sources = has_wide_form && bits.get_bits(84, 2) == 3;
    operands.has_wide_result = has_wide_form && bits.get_bits(75, 2) == 3;
  } else {
    return std::nullopt;
  }
  for (Register& source : operands.sources) source += has_wide_sources && source != kZeroRegister;
  return operands;
}

}  // namespace cuwarden::code
