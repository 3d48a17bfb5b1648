// The exact operands of floating-point instructions and conversions, which Instruction does not model.
#pragma once

#include "code/sass/instruction.h"

namespace cuwarden::code {

// Of a 64-bit source it names only the upper half, which has the exponent.
struct FloatOperands {
  std::array<Register, 3> sources{kZeroRegister, kZeroRegister, kZeroRegister};
  bool has_float_sources = true;  // false for a conversion from an integer
  bool has_wide_result = false;
  Operand combined_predicate = kAlways;  // of a comparison
};

// `instruction` is decode_instruction(code, sm). Returns nullopt for other instructions, selections and matrices.
std::optional<FloatOperands> decode_float_operands(Bytes code, int sm, const Instruction& instruction);

}  // namespace cuwarden::code
