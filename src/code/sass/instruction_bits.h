// Internal to the decoder: accessors for an instruction's bit fields, and the decoders of each opcode class.
#pragma once

#include "code/sass/instruction.h"

namespace cuwarden::code {

class InstructionBits {
 public:
  InstructionBits(Bytes code, int sm) : sm(sm), word_(read_value<unsigned __int128>(code)) {}

  uint64_t get_bits(int first_bit, int count) const {
    return static_cast<uint64_t>(word_ >> first_bit) & (~0ULL >> (64 - count));
  }
  int64_t get_signed_bits(int first_bit, int count) const {
    return static_cast<int64_t>(get_bits(first_bit, count) << (64 - count)) >> (64 - count);
  }
  bool get_bit(int position) const { return get_bits(position, 1) != 0; }

  unsigned get_opcode() const { return get_bits(0, 9); }
  unsigned get_form() const { return get_bits(9, 3); }  // which operands are registers, immediates or constants

  Register get_register(int first_bit, bool uniform = false) const {
    const int count = uniform && sm < 100 ? 6 : 8;
    const auto number = static_cast<Register>(get_bits(first_bit, count));
    return number == (1 << count) - 1 ? kZeroRegister : number + (uniform ? kFirstUniformRegister : 0);
  }
  static Register get_predicate_register(uint64_t number, bool uniform = false) {
    return number == 7 ? kTruePredicate : number + (uniform ? kFirstUniformPredicate : kFirstPredicate);
  }
  Operand get_predicate(int first_bit, bool uniform = false) const {
    return {.negated = get_bit(first_bit + 3), .reg = get_predicate_register(get_bits(first_bit, 3), uniform)};
  }
  // Those that P2R reads and R2P writes: all, unless the mask is an immediate.
  RegisterSet get_predicate_mask() const {
    return RegisterSet(get_form() == 4 ? get_bits(32, 7) : 0x7f) << kFirstPredicate;
  }
  // How many registers LDTM writes and STTM reads, from the shape and the repeat count.
  unsigned get_tensor_memory_word_count() const {
    return std::array{2U, 4U, 1U, 1U}[get_bits(81, 2)] << get_bits(83, 3);
  }

  const int sm;

 private:
  unsigned __int128 word_;
};

inline void add_registers(RegisterSet& set, Register first, unsigned count) {
  for (unsigned reg = first; reg < first + count && reg % kFirstUniformRegister != kZeroRegister; ++reg) set.set(reg);
}

inline void add_writes(Instruction& instruction, Register first, unsigned word_count) {
  add_registers(instruction.writes, first, word_count);
}

// Each completes `instruction`, whose opcode is of its class, and returns false for an unknown form.
bool decode_memory(const InstructionBits& bits, Instruction& instruction);
bool decode_arithmetic(const InstructionBits& bits, bool uniform, Instruction& instruction);

}  // namespace cuwarden::code
