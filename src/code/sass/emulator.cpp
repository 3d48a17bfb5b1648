#include "code/sass/emulator.h"

namespace cuwarden::code {
namespace {

using Uint128 = unsigned __int128;

constexpr unsigned kSpecialZero = 255;

Register offset_register(Register reg, unsigned word_count) {
  return reg == kZeroRegister ? kZeroRegister : reg + word_count;
}

uint64_t extend_bits(uint64_t value, unsigned bits, bool is_signed) {
  const uint64_t left_aligned = value << (64 - bits);
  return is_signed ? static_cast<uint64_t>(static_cast<int64_t>(left_aligned) >> (64 - bits))
                   : left_aligned >> (64 - bits);
}

int64_t to_int32(uint64_t value) { return static_cast<int32_t>(value); }

// Computes one instruction's results. Reading an unknown value yields 0 and clears `is_known`.
class InstructionEvaluator {
 public:
  InstructionEvaluator(const Instruction& instruction, const ThreadInputs& inputs, const RegisterFile& registers)
      : instruction_(instruction), inputs_(inputs), registers_(registers), bits_(instruction.wide ? 64 : 32) {}

  Uint128 result = 0;
  std::array<std::optional<bool>, 2> predicate_results;
  bool is_known = true;
  bool overflowed = false;

  void evaluate_instruction() {
    switch (instruction_.op) {
      case Op::move: result = read_operand(instruction_.b, bits_); break;
      case Op::special:
        result =
            instruction_.b.value == kSpecialZero
                ? 0
                : require_value(instruction_.wide ? std::nullopt : inputs_.read_special_register(instruction_.b.value));
        break;
      case Op::select:
        result = read_operand(read_predicate(instruction_.p) ? instruction_.a : instruction_.b, bits_);
        break;
      case Op::absolute: result = std::abs(to_int32(read_operand(instruction_.b))); break;
      case Op::memory: load_constant(); break;
      case Op::add: evaluate_add(); break;
      case Op::shift_add: evaluate_shift_add(); break;
      case Op::multiply_add: evaluate_multiply_add(); break;
      case Op::shift: evaluate_shift(); break;
      case Op::logic: evaluate_logic(); break;
      case Op::min_max: evaluate_min_max(); break;
      case Op::permute: evaluate_permute(); break;
      case Op::compare: evaluate_compare(); break;
      default: is_known = false;
    }
  }

 private:
  template <class T>
  T require_value(std::optional<T> value) {
    is_known &= value.has_value();
    return value.value_or(T{});
  }

  bool read_predicate(const Operand& predicate) { return require_value(registers_.evaluate_predicate(predicate)); }

  Uint128 read_constant(unsigned bank, uint64_t offset, unsigned bytes) {
    Uint128 value = 0;
    for (unsigned index = 0; index < bytes && is_known; ++index)
      value |= Uint128{require_value(inputs_.read_constant(bank, offset + index))} << (8 * index);
    return value;
  }

  // Ignores `operand.negated`.
  uint64_t read_operand(const Operand& operand, unsigned bits = 32) {
    if (operand.kind == Operand::Kind::immediate) return extend_bits(operand.value, bits, false);
    if (operand.kind == Operand::Kind::constant) return read_constant(operand.bank, operand.value, bits / 8);
    overflowed |= registers_.has_overflowed(operand.reg);
    const uint64_t low = require_value(registers_[operand.reg]);
    return bits == 32 ? low : low | uint64_t{require_value(registers_[offset_register(operand.reg, 1)])} << 32;
  }

  // The adder's input: the 1 that completes a two's complement negation may carry.
  Uint128 compute_term(uint64_t value, bool negated, unsigned bits) const {
    return negated ? Uint128{extend_bits(~value, bits, false)} + !instruction_.extended : value;
  }
  Uint128 compute_term(const Operand& operand, unsigned bits) {
    return compute_term(read_operand(operand, bits), operand.negated, bits);
  }

  void finish_sum(Uint128 sum, unsigned bits) {
    sum += read_predicate(instruction_.p) + read_predicate(instruction_.q);
    result = sum;
    predicate_results = {(sum >> bits) >= 1, (sum >> bits) >= 2};
  }

  // A sum with a carry in or out is half of a 64-bit sum, so wrapping is expected.
  void check_overflow(int64_t exact) {
    overflowed |= !instruction_.wide && !instruction_.high && !instruction_.extended &&
                  instruction_.predicate_results[0] == kTruePredicate && exact != to_int32(exact);
  }

  void load_constant() {
    const MemoryOperand& memory = *instruction_.memory;
    is_known = memory.space == AddressSpace::constant && memory.width <= 16;
    result = read_constant(memory.bank, require_value(compute_address(memory, registers_)), memory.width);
    if (memory.width < 4) result = extend_bits(result, 8 * memory.width, memory.is_signed);
  }

  void evaluate_add() {
    const Uint128 a = compute_term(instruction_.a, bits_), b = compute_term(instruction_.b, bits_),
                  c = compute_term(instruction_.c, bits_);
    finish_sum(a + b + c, bits_);
    check_overflow(to_int32(a) + to_int32(b) + to_int32(c));
  }

  void evaluate_shift_add() {
    const uint64_t a = read_operand(instruction_.a);
    const uint64_t pair = instruction_.is_signed ? extend_bits(a, 32, true) : read_operand(instruction_.c) << 32 | a;
    const uint32_t shifted = pair << instruction_.amount >> (instruction_.high ? 32 : 0);
    const Uint128 b = compute_term(instruction_.b, 32);
    finish_sum(compute_term(shifted, instruction_.a.negated, 32) + b, 32);
    check_overflow(to_int32(a) * (instruction_.a.negated ? -1 : 1) * (int64_t{1} << instruction_.amount) + to_int32(b));
  }

  void evaluate_multiply_add() {
    const unsigned bits = instruction_.high ? 64 : bits_;
    const uint64_t a = read_operand(instruction_.a), b = read_operand(instruction_.b);
    const uint64_t product = extend_bits(a, 32, instruction_.is_signed) * extend_bits(b, 32, instruction_.is_signed);
    const Uint128 c = compute_term(instruction_.c, bits);
    finish_sum(extend_bits(product, bits, false) + c, bits);
    if (instruction_.high) result >>= 32;
    is_known &= !(instruction_.high && instruction_.extended);
    check_overflow(to_int32(a) * to_int32(b) + to_int32(c));
  }

  void evaluate_shift() {
    const unsigned size = (instruction_.table & Instruction::kShiftLong) != 0 ? 64 : 32;
    const uint64_t requested_count = read_operand(instruction_.b);
    const uint64_t count = (instruction_.table & Instruction::kShiftWrap) != 0
                               ? requested_count % size
                               : std::min<uint64_t>(requested_count, size);
    const uint64_t pair = read_operand(instruction_.c) << 32 | read_operand(instruction_.a);
    const Uint128 value = instruction_.is_signed ? static_cast<Uint128>(static_cast<int64_t>(pair)) : pair;
    result = ((instruction_.table & Instruction::kShiftRight) != 0 ? value >> count : value << count) >>
             (instruction_.high ? 32 : 0);
    is_known &= count < 64;
  }

  void evaluate_logic() {
    const bool on_predicates = instruction_.a.reg >= kFirstPredicate;
    const auto read_input = [&](const Operand& operand) {
      return on_predicates ? read_predicate(operand) : read_operand(operand);
    };
    const uint64_t a = read_input(instruction_.a), b = read_input(instruction_.b), c = read_input(instruction_.c);
    uint32_t value = 0;
    for (unsigned row = 0; row < 8; ++row) {
      if ((instruction_.table >> row & 1) != 0) value |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    result = value;
    predicate_results[0] = on_predicates ? (value & 1) != 0 : value != 0 || read_predicate(instruction_.p);
  }

  std::strong_ordering compare_values(uint64_t left, uint64_t right) const {
    if (!instruction_.is_signed) return left <=> right;
    return static_cast<int64_t>(extend_bits(left, bits_, true)) <=>
           static_cast<int64_t>(extend_bits(right, bits_, true));
  }

  void evaluate_min_max() {
    const uint64_t sum = extend_bits(read_operand(instruction_.a, bits_) + compute_term(instruction_.b, bits_), bits_,
                                     false),
                   c = read_operand(instruction_.c, bits_);
    result = std::is_lt(compare_values(sum, c)) == read_predicate(instruction_.p) ? sum : c;
  }

  void evaluate_permute() {
    const uint64_t bytes = read_operand(instruction_.c) << 32 | read_operand(instruction_.a),
                   selectors = read_operand(instruction_.b);
    for (unsigned index = 0; index < 4; ++index) {
      const unsigned selector = selectors >> (4 * index);
      const uint8_t byte = bytes >> (8 * (selector & 7));
      result |= Uint128{(selector & 8) != 0 ? (byte >> 7) * 0xffU : byte} << (8 * index);
    }
  }

  void evaluate_compare() {
    const auto ordering = compare_values(read_operand(instruction_.a, bits_), read_operand(instruction_.b, bits_));
    const bool is_in_table = (instruction_.table & (std::is_lt(ordering) ? 1 : std::is_eq(ordering) ? 2 : 4)) != 0;
    const bool is_true = instruction_.extended && std::is_eq(ordering) ? read_predicate(instruction_.q) : is_in_table;
    const bool p = read_predicate(instruction_.p);
    const auto combine_with_p = [&](bool value) {
      return instruction_.amount == 0 ? value && p : instruction_.amount == 1 ? value || p : value != p;
    };
    predicate_results = {combine_with_p(is_true), combine_with_p(!is_true)};
  }

  const Instruction& instruction_;
  const ThreadInputs& inputs_;
  const RegisterFile& registers_;
  unsigned bits_;
};

}  // namespace

std::optional<bool> RegisterFile::evaluate_predicate(const Operand& predicate) const {
  const auto value = (*this)[predicate.reg];
  return value ? std::optional((*value != 0) != predicate.negated) : std::nullopt;
}

void RegisterFile::set_value(Register reg, uint32_t value, bool overflowed) {
  if (reg == kZeroRegister || reg == kTruePredicate || reg >= kRegisterCount) return;
  values_[reg] = value;
  known_.set(reg);
  overflowed_[reg] = overflowed;
}

bool RegisterFile::meet_with(const RegisterFile& other) {
  const RegisterSet before = known_;
  known_ &= other.known_;
  for (size_t reg = 0; reg < kRegisterCount; ++reg) {
    if (values_[reg] != other.values_[reg]) known_[reg] = false;
  }
  return known_ != before;
}

bool RegisterFile::merge_values(const RegisterFile& other, const RegisterSet& registers) {
  const RegisterSet available = registers & other.known_;
  bool consistent = true;
  for (Register reg = available.any() ? 0 : kRegisterCount; reg < kRegisterCount; ++reg) {
    if (!available[reg]) continue;
    if (!known_[reg]) set_value(reg, other.values_[reg]);
    // How the hardware splits a carry of 2 between two predicates is not modelled.
    consistent &= values_[reg] == other.values_[reg] || reg >= kFirstPredicate;
  }
  return consistent;
}

void execute_instruction(const Instruction& instruction, const ThreadInputs& inputs, RegisterFile& registers) {
  const auto guard = registers.evaluate_predicate(instruction.guard);
  if (guard == false) return;
  InstructionEvaluator evaluator(instruction, inputs, registers);
  if (guard) evaluator.evaluate_instruction();
  registers.invalidate_registers(instruction.writes);
  if (!guard || !evaluator.is_known) return;
  const unsigned word_count = instruction.memory ? (instruction.memory->width + 3) / 4 : instruction.wide ? 2 : 1;
  for (unsigned word = 0; word < word_count; ++word) {
    registers.set_value(offset_register(instruction.destination, word), evaluator.result >> (32 * word),
                        evaluator.overflowed);
  }
  for (size_t index = 0; index < evaluator.predicate_results.size(); ++index) {
    if (evaluator.predicate_results[index])
      registers.set_value(instruction.predicate_results[index], *evaluator.predicate_results[index]);
  }
}

void undo_instruction(const Instruction& instruction, const ThreadInputs& inputs, RegisterFile& registers) {
  const RegisterFile after_execution = registers;
  registers.invalidate_registers(instruction.writes);
  const auto is_destination = [&](const Operand& operand) {
    return operand == Operand{.reg = instruction.destination};
  };
  Instruction increment = instruction;  // computes the amount that was added
  Operand* accumulator = nullptr;
  if (instruction.op == Op::add)
    accumulator = is_destination(increment.a)   ? &increment.a
                  : is_destination(increment.b) ? &increment.b
                                                : &increment.c;
  if (instruction.op == Op::shift_add) accumulator = &increment.b;
  if (instruction.op == Op::multiply_add && !instruction.high) {
    accumulator = !instruction.wide && increment.b == Operand{.kind = Operand::Kind::immediate, .value = 1} &&
                          is_destination(increment.a)
                      ? &increment.a
                      : &increment.c;
  }
  if (accumulator == nullptr || !is_destination(*accumulator) ||
      registers.evaluate_predicate(instruction.guard) != true)
    return;
  *accumulator = {};
  InstructionEvaluator evaluator(increment, inputs, registers);
  evaluator.evaluate_instruction();
  const auto result = compute_address({.base = instruction.destination, .wide = instruction.wide}, after_execution);
  for (unsigned word = 0; word <= instruction.wide && evaluator.is_known && result; ++word) {
    registers.set_value(offset_register(instruction.destination, word), (*result - evaluator.result) >> (32 * word));
  }
}

std::optional<uint64_t> compute_address(const MemoryOperand& memory, const RegisterFile& registers) {
  const bool is_64_bit = memory.space == AddressSpace::global || memory.space == AddressSpace::generic;
  const auto read_register_pair = [&](Register reg, bool wide) -> std::optional<uint64_t> {
    const auto low = registers[reg], high = registers[wide ? offset_register(reg, 1) : kZeroRegister];
    return low && high ? std::optional(uint64_t{*high} << 32 | *low) : std::nullopt;
  };
  const auto base = read_register_pair(memory.base, memory.wide),
             uniform = read_register_pair(memory.uniform, is_64_bit);
  if (!base || !uniform) return std::nullopt;
  const uint64_t address = *base * memory.scale + *uniform + memory.offset;
  return extend_bits(memory.has_skip_count ? address / memory.width * memory.width : address, is_64_bit ? 64 : 32,
                     false);
}

}  // namespace cuwarden::code
