// Emulates one thread's integer arithmetic on partially known values. A result is unknown if it depends on an unknown
// value or on an instruction that is not modelled.
#pragma once

#include <functional>

#include "code/sass/instruction.h"

namespace cuwarden::code {

// A predicate holds 0 or 1.
class RegisterFile {
 public:
  std::optional<uint32_t> operator[](Register reg) const {
    if (reg == kZeroRegister || reg == kTruePredicate) return reg == kTruePredicate;
    return reg < kRegisterCount && known_[reg] ? std::optional(values_[reg]) : std::nullopt;
  }
  std::optional<bool> evaluate_predicate(const Operand& predicate) const;

  // Returns true if the value derives from a result that overflowed a signed 32-bit integer.
  bool has_overflowed(Register reg) const { return reg < kRegisterCount && known_[reg] && overflowed_[reg]; }

  void set_value(Register reg, uint32_t value, bool overflowed = false);
  void invalidate_registers(const RegisterSet& registers) { known_ &= ~registers; }

  // Keeps only the values that are equal in `other`. Returns true if any value became unknown.
  bool meet_with(const RegisterFile& other);

  // Copies from `other` the values of `registers` that are unknown here. Returns false if `other` contradicts a known
  // value.
  bool merge_values(const RegisterFile& other, const RegisterSet& registers);

 private:
  std::array<uint32_t, kRegisterCount> values_{};
  RegisterSet known_;
  RegisterSet overflowed_;
};

// The inputs of a thread other than registers and memory.
struct ThreadInputs {
  std::function<std::optional<uint8_t>(unsigned bank, uint64_t offset)> read_constant;
  std::function<std::optional<uint32_t>(unsigned number)> read_special_register;
};

// Special register numbers.
constexpr unsigned kLaneIdRegister = 0, kThreadIndexRegister = 33, kBlockIndexRegister = 37, kStackLimitRegister = 55,
                   kClockRegister = 80, kTimerRegister = 82, kClusterRankRegister = 136;

// The caller handles control flow.
void execute_instruction(const Instruction& instruction, const ThreadInputs& inputs, RegisterFile& registers);

// Reverses execute_instruction(). Written registers become unknown, unless the instruction only incremented them.
void undo_instruction(const Instruction& instruction, const ThreadInputs& inputs, RegisterFile& registers);

std::optional<uint64_t> compute_address(const MemoryOperand& memory, const RegisterFile& registers);

}  // namespace cuwarden::code
