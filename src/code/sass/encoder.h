// Encodes the instructions that probes need, in forms that sm_75 to sm_120 share. The tests compare each with nvdisasm.
// The results have no guard and no scheduling; Assembler adds both.
#pragma once

#include "code/sass/instruction.h"

namespace cuwarden::code {

using InstructionWord = unsigned __int128;

inline constexpr uint8_t kScoreboardCount = 6;
inline constexpr uint8_t kNoScoreboard = 7;
inline constexpr uint8_t kMaxStall = 15;

// The hardware checks no dependencies. Each instruction states them in these fields.
struct Scheduling {
  uint8_t stall = 0;                         // cycles until the next instruction may issue
  bool keeps_warp = false;                   // a hint not to switch warps; invalid with a stall above 11
  uint8_t write_scoreboard = kNoScoreboard;  // nonzero until the results are written
  uint8_t read_scoreboard = kNoScoreboard;   // nonzero until the sources are read
  uint8_t wait_mask = 0;                     // scoreboards that must be 0 before it issues
  uint8_t reuse_mask = 0;                    // sources that the next instruction takes from the operand cache
};

Scheduling get_scheduling(InstructionWord word);
InstructionWord set_scheduling(InstructionWord word, Scheduling scheduling);
InstructionWord set_guard(InstructionWord word, Operand guard);

// For a branch, call or return. `distance` is in bytes from the instruction itself.
InstructionWord set_target(InstructionWord word, int64_t distance, int sm);
InstructionWord set_immediate(InstructionWord word, uint32_t value);

constexpr Operand make_register(unsigned reg) { return {.reg = static_cast<Register>(reg)}; }
constexpr Operand make_immediate(int64_t value) { return {.kind = Operand::Kind::immediate, .value = value}; }
// In bank 0. From sm_100 on, only encode_constant_load() can read a constant.
constexpr Operand make_constant(uint32_t offset) { return {.kind = Operand::Kind::constant, .value = offset}; }
constexpr Operand negate_operand(Operand operand) {
  operand.negated = !operand.negated;
  return operand;
}

enum class Comparison : uint8_t { less = 1, equal = 2, less_equal = 3, greater = 4, not_equal = 5, greater_equal = 6 };
enum class Combination : uint8_t { logical_and, logical_or };
enum class LogicTable : uint8_t { bitwise_and = 0xc0, bitwise_or = 0xfc };
enum class SpecialRegister : uint8_t { lane = 0, thread_x = 0x21, block_x = 0x25, cluster_block = 0x88 };

// In these, `b` may be any kind of operand.
InstructionWord encode_move(Register destination, Operand b);
InstructionWord encode_select(Register destination, Register a, Operand b, Operand takes_a);
InstructionWord encode_add(Register destination, Register a, Operand b, Register carry_out = kTruePredicate);
InstructionWord encode_add_with_carry(Register destination, Register a, Operand b, Register carry_in);
InstructionWord encode_shift_add(Register destination, Register a, unsigned shift, Operand b);
InstructionWord encode_shift_right(Register destination, Register a, unsigned shift);
InstructionWord encode_shift_right(Register destination, Register a, Operand b);
InstructionWord encode_multiply_add(Register destination, Register a, Operand b, Register addend);
// Signed, into a pair.
InstructionWord encode_wide_multiply(Register destination, Register a, Operand b);
InstructionWord encode_logic(Register destination, Register a, LogicTable table, Operand b);
// Adds the 32 bits of `a` to the 64 bits of `pair`, and needs no predicate.
InstructionWord encode_wide_add(Register destination, Register a, bool is_signed, Register pair);

// Unsigned: `result` = (a `comparison` b) `combination` `other`. With `low_result`, `a` and `b` are upper halves, and
// that predicate holds the comparison of the lower ones.
InstructionWord encode_compare(Register result, Register a, Comparison comparison, Operand b,
                               Combination combination = Combination::logical_and, Operand other = kAlways,
                               std::optional<Register> low_result = std::nullopt);
InstructionWord make_comparison_signed(InstructionWord word);
// Whether the generic address in the pair `address` is in shared memory.
InstructionWord encode_is_shared(Register result, Register address);
// Both write a uniform register, the second from the first active lane.
InstructionWord encode_uniform_move(Register destination, uint32_t value);
InstructionWord encode_lane_to_uniform(Register destination, Register source, int sm);
InstructionWord encode_vote_any(Register result, Register predicate);
// Bit N of `mask` stands for PN.
InstructionWord encode_save_predicates(Register destination, unsigned mask);
InstructionWord encode_restore_predicates(Register source, unsigned mask);

// `width` is 2, 4, 8 or 16 bytes. Only from sm_100 on may the destination of a constant load be uniform.
InstructionWord encode_special_load(Register destination, SpecialRegister first, unsigned component = 0);
InstructionWord encode_constant_load(Register destination, unsigned width, uint32_t offset,
                                     Register index = kZeroRegister);
// Before sm_100: 4 bytes into a uniform register, with a fixed latency.
InstructionWord encode_uniform_constant_move(Register destination, uint32_t offset);
InstructionWord encode_global_load(Register destination, unsigned width, Register address, int32_t offset, int sm);
InstructionWord encode_generic_load(Register destination, unsigned width, Register address, int32_t offset, int sm);
// The load then observes the atomics of other multiprocessors, and leaves no stale line in this one's cache.
InstructionWord make_load_coherent(InstructionWord word, int sm);
InstructionWord encode_shared_load(Register destination, unsigned width, Register address, int32_t offset);
InstructionWord encode_shared_store(Register address, int32_t offset, unsigned width, Register source);
InstructionWord encode_global_store(Register address, int32_t offset, unsigned width, Register source, int sm);
InstructionWord encode_atomic_add(Register old_value, Register address, Register addend, int sm);
// `base` may be uniform.
InstructionWord encode_stack_load(Register destination, unsigned width, int32_t offset, Register base = kStackPointer);
InstructionWord encode_stack_store(int32_t offset, unsigned width, Register source, Register base = kStackPointer);
InstructionWord encode_system_fence();
// Barrier 0, for all threads of the block.
InstructionWord encode_block_barrier(int sm);
// Waits until the warp's accesses have been checked for faults.
InstructionWord encode_error_barrier();

InstructionWord encode_nop();
InstructionWord encode_branch();
// From sm_90 on. All active lanes branch if the guard of any is true.
InstructionWord encode_branch_if_any();
InstructionWord encode_call();
// Jumps to its target plus the 64 bits of `pair`.
InstructionWord encode_return(Register pair);

}  // namespace cuwarden::code
