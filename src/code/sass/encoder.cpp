#include "code/sass/encoder.h"

#include <bit>
#include <utility>

#include "code/sass/opcodes.h"

namespace cuwarden::code {
namespace {

constexpr int kSchedulingBit = 105;
constexpr unsigned kWideMultiplyAdd = 0x025;

class WordBuilder {
 public:
  explicit WordBuilder(InstructionWord word) : word_(word) {}
  WordBuilder(unsigned opcode, unsigned form) : word_(opcode | form << 9) { set_predicate(12, kAlways); }
  WordBuilder(std::string_view mnemonic, unsigned form) : WordBuilder(find_opcode(mnemonic), form) {}

  operator InstructionWord() const { return word_; }

  WordBuilder& set_bits(int first_bit, int count, uint64_t value) {
    const InstructionWord mask = ((InstructionWord{1} << count) - 1) << first_bit;
    word_ = (word_ & ~mask) | (InstructionWord{value} << first_bit & mask);
    return *this;
  }
  WordBuilder& set_register(int first_bit, Register reg) { return set_bits(first_bit, 8, reg); }
  WordBuilder& set_result_predicate(int first_bit, Register reg) { return set_bits(first_bit, 3, reg); }
  WordBuilder& set_predicate(int first_bit, Operand predicate) {
    return set_bits(first_bit, 3, predicate.reg).set_bits(first_bit + 3, 1, predicate.negated);
  }
  WordBuilder& set_width(unsigned width) { return set_bits(73, 3, width == 2 ? 2 : std::countr_zero(width) + 2); }

  // Sets the form too.
  WordBuilder& set_second_source(Operand b) {
    if (b.kind == Operand::Kind::immediate) return set_bits(9, 3, 4).set_bits(32, 32, b.negated ? -b.value : b.value);
    set_bits(63, 1, b.negated);
    if (b.kind == Operand::Kind::constant) return set_bits(9, 3, 5).set_bits(38, 16, b.value);
    const bool is_uniform = b.reg >= kFirstUniformRegister;
    return set_bits(9, 3, is_uniform ? 6 : 1).set_bits(91, 1, is_uniform).set_register(32, b.reg);
  }

 private:
  InstructionWord word_;
};

WordBuilder build_arithmetic(std::string_view mnemonic, Register destination, Register a, Operand b) {
  return WordBuilder(mnemonic, 0).set_register(16, destination).set_register(24, a).set_second_source(b);
}

// With a third source of 0, and no predicate result or input.
WordBuilder build_three_source(std::string_view mnemonic, Register destination, Register a, Operand b) {
  return build_arithmetic(mnemonic, destination, a, b)
      .set_register(64, kZeroRegister)
      .set_result_predicate(81, kTruePredicate)
      .set_predicate(87, kNever);
}

WordBuilder build_add(Register destination, Register a, Operand b) {
  return build_three_source("IADD3", destination, a, b)
      .set_result_predicate(84, kTruePredicate)
      .set_predicate(77, kNever);
}

// With the default eviction priority.
WordBuilder build_access(unsigned opcode, unsigned form, Register address, int32_t offset) {
  return WordBuilder(opcode, form).set_register(24, address).set_bits(40, 24, offset).set_bits(84, 3, 1);
}

WordBuilder build_weak_global_access(unsigned opcode, Register address, int32_t offset, unsigned width, int sm) {
  return build_access(opcode, 1, address, offset).set_bits(72, 1, 1).set_width(width).set_bits(77, 4, sm < 80 ? 7 : 0);
}

WordBuilder build_shared_access(std::string_view mnemonic, unsigned form, Register address, int32_t offset,
                                unsigned width) {
  return WordBuilder(mnemonic, form).set_register(24, address).set_bits(40, 24, offset).set_width(width);
}

// STRONG.GPU
unsigned get_gpu_scope_order(int sm) { return sm < 80 ? 10 : 7; }

WordBuilder build_stack_access(unsigned opcode, unsigned form, Register base, int uniform_bit, int32_t offset) {
  if (base < kFirstUniformRegister) return build_access(opcode, form, base, offset);
  return build_access(opcode, 4, kZeroRegister, offset).set_register(uniform_bit, base).set_bits(91, 1, 1);
}

WordBuilder build_control(unsigned opcode) { return WordBuilder(opcode, 4).set_predicate(87, kAlways); }

}  // namespace

Scheduling get_scheduling(InstructionWord word) {
  const auto get_field = [&](int bit, int count) -> uint8_t {
    return word >> (kSchedulingBit + bit) & ((1 << count) - 1);
  };
  return {get_field(0, 4), get_field(4, 1) != 0, get_field(5, 3), get_field(8, 3), get_field(11, 6), get_field(17, 4)};
}

InstructionWord set_scheduling(InstructionWord word, Scheduling scheduling) {
  const auto& [stall, keeps_warp, write_scoreboard, read_scoreboard, wait_mask, reuse_mask] = scheduling;
  return WordBuilder(word).set_bits(
      kSchedulingBit, 21,
      stall | keeps_warp << 4 | write_scoreboard << 5 | read_scoreboard << 8 | wait_mask << 11 | reuse_mask << 17);
}

InstructionWord set_guard(InstructionWord word, Operand guard) { return WordBuilder(word).set_predicate(12, guard); }

// The field counts units of 4 bytes from the next instruction. From sm_90 on, its lowest 8 bits are stored apart.
InstructionWord set_target(InstructionWord word, int64_t distance, int sm) {
  const int64_t units = (distance - static_cast<int64_t>(kInstructionSize)) / 4;
  return sm >= 90 ? WordBuilder(word).set_bits(16, 8, units).set_bits(34, 48, units >> 8)
                  : WordBuilder(word).set_bits(34, 48, units);
}

InstructionWord set_immediate(InstructionWord word, uint32_t value) {
  return WordBuilder(word).set_bits(32, 32, value);
}

InstructionWord encode_move(Register destination, Operand b) {
  return build_arithmetic("MOV", destination, 0, b).set_bits(72, 4, 0xf);
}

InstructionWord encode_select(Register destination, Register a, Operand b, Operand takes_a) {
  return build_arithmetic("SEL", destination, a, b).set_predicate(87, takes_a);
}

InstructionWord encode_add(Register destination, Register a, Operand b, Register carry_out) {
  return build_add(destination, a, b).set_result_predicate(81, carry_out);
}

InstructionWord encode_add_with_carry(Register destination, Register a, Operand b, Register carry_in) {
  return build_add(destination, a, b).set_bits(74, 1, 1).set_predicate(87, make_register(carry_in));
}

InstructionWord encode_shift_add(Register destination, Register a, unsigned shift, Operand b) {
  return build_three_source("LEA", destination, a, b).set_bits(75, 5, shift);
}

InstructionWord encode_shift_right(Register destination, Register a, unsigned shift) {
  return encode_shift_right(destination, a, make_immediate(shift));
}

InstructionWord encode_shift_right(Register destination, Register a, Operand b) {
  constexpr unsigned kRightUnsignedHigh = 0x116;
  return build_arithmetic("SHF", destination, kZeroRegister, b).set_register(64, a).set_bits(72, 9, kRightUnsignedHigh);
}

InstructionWord encode_multiply_add(Register destination, Register a, Operand b, Register addend) {
  return build_three_source("IMAD", destination, a, b).set_register(64, addend).set_bits(73, 1, 1);
}

InstructionWord encode_wide_multiply(Register destination, Register a, Operand b) {
  return WordBuilder(encode_multiply_add(destination, a, b, kZeroRegister)).set_bits(0, 9, kWideMultiplyAdd);
}

InstructionWord encode_logic(Register destination, Register a, LogicTable table, Operand b) {
  return build_three_source("LOP3", destination, a, b).set_bits(72, 8, std::to_underlying(table));
}

InstructionWord encode_wide_add(Register destination, Register a, bool is_signed, Register pair) {
  return build_three_source("IMAD", destination, a, make_immediate(1))
      .set_bits(0, 9, kWideMultiplyAdd)
      .set_register(64, pair)
      .set_bits(73, 1, is_signed);
}

InstructionWord encode_compare(Register result, Register a, Comparison comparison, Operand b, Combination combination,
                               Operand other, std::optional<Register> low_result) {
  return build_arithmetic("ISETP", 0, a, b)
      .set_result_predicate(81, result)
      .set_result_predicate(84, kTruePredicate)
      .set_bits(76, 3, std::to_underlying(comparison))
      .set_bits(74, 2, std::to_underlying(combination))
      .set_predicate(87, other)
      .set_bits(72, 1, low_result.has_value())
      .set_predicate(68, make_register(low_result.value_or(kTruePredicate)));
}

InstructionWord make_comparison_signed(InstructionWord word) { return WordBuilder(word).set_bits(73, 1, 1); }

InstructionWord encode_is_shared(Register result, Register address) {
  return WordBuilder("QSPC", 1)
      .set_register(16, kZeroRegister)
      .set_register(24, address)
      .set_bits(72, 3, 5)
      .set_result_predicate(81, result);
}

InstructionWord encode_uniform_move(Register destination, uint32_t value) {
  return build_arithmetic("UMOV", destination, 0, make_immediate(value));
}

InstructionWord encode_lane_to_uniform(Register destination, Register source, int sm) {
  return WordBuilder(sm < 90 ? 0x1c2 : 0x0ca, 1)
      .set_register(16, destination)
      .set_register(24, source)
      .set_result_predicate(81, kTruePredicate);
}

InstructionWord encode_vote_any(Register result, Register predicate) {
  return WordBuilder("VOTE", 4)
      .set_register(16, kZeroRegister)
      .set_bits(72, 2, 1)
      .set_result_predicate(81, result)
      .set_predicate(87, make_register(predicate));
}

InstructionWord encode_save_predicates(Register destination, unsigned mask) {
  return build_arithmetic("P2R", destination, kZeroRegister, make_immediate(mask));
}

InstructionWord encode_restore_predicates(Register source, unsigned mask) {
  return build_arithmetic("R2P", 0, source, make_immediate(mask));
}

InstructionWord encode_special_load(Register destination, SpecialRegister first, unsigned component) {
  return WordBuilder("S2R", 4).set_register(16, destination).set_bits(72, 8, std::to_underlying(first) + component);
}

InstructionWord encode_constant_load(Register destination, unsigned width, uint32_t offset, Register index) {
  WordBuilder builder = destination < kFirstUniformRegister
                            ? WordBuilder("LDC", 5).set_bits(38, 16, offset)
                            : WordBuilder("LDCU", 3).set_bits(37, 17, offset).set_bits(91, 1, 1);
  return builder.set_register(16, destination).set_register(24, index).set_width(width);
}

InstructionWord encode_uniform_constant_move(Register destination, uint32_t offset) {
  return WordBuilder("ULDC", 5).set_register(16, destination).set_bits(38, 16, offset).set_width(4);
}

InstructionWord encode_global_load(Register destination, unsigned width, Register address, int32_t offset, int sm) {
  return build_weak_global_access(0x181, address, offset, width, sm)
      .set_register(16, destination)
      .set_result_predicate(81, kTruePredicate);
}

InstructionWord encode_generic_load(Register destination, unsigned width, Register address, int32_t offset, int sm) {
  return build_weak_global_access(find_opcode("LD"), address, 0, width, sm)
      .set_bits(9, 3, 4)
      .set_register(16, destination)
      .set_bits(32, 32, offset);
}

InstructionWord make_load_coherent(InstructionWord word, int sm) {
  return WordBuilder(word).set_bits(77, 4, get_gpu_scope_order(sm));
}

InstructionWord encode_shared_load(Register destination, unsigned width, Register address, int32_t offset) {
  return build_shared_access("LDS", 4, address, offset, width).set_register(16, destination);
}

InstructionWord encode_shared_store(Register address, int32_t offset, unsigned width, Register source) {
  return build_shared_access("STS", 1, address, offset, width).set_register(32, source);
}

InstructionWord encode_global_store(Register address, int32_t offset, unsigned width, Register source, int sm) {
  return build_weak_global_access(0x186, address, offset, width, sm).set_register(32, source);
}

InstructionWord encode_atomic_add(Register old_value, Register address, Register addend, int sm) {
  return build_access(0x1a8, 1, address, 0)
      .set_register(16, old_value)
      .set_register(32, addend)
      .set_bits(72, 1, 1)
      .set_bits(77, 4, get_gpu_scope_order(sm))
      .set_result_predicate(81, kTruePredicate);
}

InstructionWord encode_stack_load(Register destination, unsigned width, int32_t offset, Register base) {
  return build_stack_access(find_opcode("LDL"), 4, base, 32, offset).set_register(16, destination).set_width(width);
}

InstructionWord encode_stack_store(int32_t offset, unsigned width, Register source, Register base) {
  return build_stack_access(find_opcode("STL"), 1, base, 64, offset).set_register(32, source).set_width(width);
}

InstructionWord encode_system_fence() { return WordBuilder("MEMBAR", 4).set_bits(76, 3, 3); }

InstructionWord encode_error_barrier() { return WordBuilder("ERRBAR", 4); }

InstructionWord encode_block_barrier(int sm) { return WordBuilder("BAR", 5).set_bits(80, 1, sm >= 80); }

InstructionWord encode_nop() { return WordBuilder("NOP", 4); }

InstructionWord encode_branch() { return build_control(find_opcode("BRA")); }

InstructionWord encode_branch_if_any() { return WordBuilder(encode_branch()).set_bits(32, 2, 1).set_bits(84, 1, 1); }

// Bit 86 leaves the hardware's call depth unchanged, as in compiled code.
InstructionWord encode_call() { return build_control(0x144).set_bits(86, 1, 1); }

InstructionWord encode_return(Register pair) {
  return build_control(find_opcode("RET")).set_bits(86, 1, 1).set_register(24, pair);
}

}  // namespace cuwarden::code
