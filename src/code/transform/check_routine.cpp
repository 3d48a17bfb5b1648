#include "code/transform/check_routine.h"

#include <bit>

#include "code/transform/probe_data.h"
#include "core/fill_pattern.h"

namespace cuwarden::code {
namespace {

class RoutineEmitter {
 public:
  RoutineEmitter(Assembler& assembler, const RoutineRegisters& registers, uint32_t parameters_offset,
                 const RoutineEntries& entries)
      : assembler_(assembler), registers_(registers), parameters_offset_(parameters_offset), entries_(entries) {}

  void emit_routine() {
    const Label has_bounds, has_words, has_verdict, is_invalid, is_recorded, is_done;
    if (entries_.bounds) {
      emit_entry(*entries_.bounds);
      emit_instruction(encode_logic(step_, site_word_, LogicTable::bitwise_and,
                                    make_immediate((SiteWord::kMaxSourceCount - 1) << SiteWord::kWidthBits)));
      emit_instruction(encode_shift_right(step_, step_, SiteWord::kWidthBits - std::countr_zero(sizeof(Bounds))));
      emit_instruction(encode_constant_load(value_, 8, parameters_offset_ + sizeof(ProbeParameters), step_));
      emit_instruction(
          encode_compare(condition_, value_ + 1, Comparison::not_equal, make_immediate(kUncertainBounds >> 32)));
      assembler_.emit_transfer(encode_branch(), has_bounds, make_register(condition_));
      emit_poison_lookup();
      if (entries_.has_generic_accesses) emit_generic_shared_comparison();
    }

    assembler_.bind_label(has_verdict);
    emit_activity_test(make_register(invalid_));
    emit_instruction(encode_vote_any(condition_, invalid_));
    assembler_.emit_transfer(encode_branch(), is_invalid, make_register(condition_));
    assembler_.bind_label(is_done);
    emit_instruction(encode_restore_predicates(registers_.get_saved_predicates(), get_predicate_mask()));
    emit_instruction(encode_move(step_, make_register(kZeroRegister)));
    assembler_.emit_transfer(encode_return(registers_.get_return_offset()), Label(0));

    if (entries_.bounds) {
      assembler_.bind_label(has_bounds);
      emit_bounds_comparison();
      emit_empty_range();
      assembler_.emit_transfer(encode_branch(), has_verdict);
    }
    if (entries_.large_value) {
      emit_entry(*entries_.large_value);
      emit_instruction(make_comparison_signed(
          encode_compare(invalid_, address_ + 1, Comparison::greater, make_register(kZeroRegister))));
      assembler_.emit_transfer(encode_branch(), has_verdict);
    }
    if (entries_.shared_pattern) {
      emit_word_loads(*entries_.shared_pattern, true);
      assembler_.emit_transfer(encode_branch(), has_words);
    }
    if (entries_.global_pattern) emit_word_loads(*entries_.global_pattern, false);
    if (entries_.shared_pattern || entries_.global_pattern) {
      assembler_.bind_label(has_words);
      emit_pattern_match();
      assembler_.emit_transfer(encode_branch(), has_verdict);
    }

    assembler_.bind_label(is_invalid);
    emit_record(is_recorded);
    assembler_.bind_label(is_recorded);
    emit_empty_range();
    assembler_.emit_transfer(encode_branch(), is_done);
  }

 private:
  void emit_instruction(InstructionWord word, Operand guard = kAlways) { assembler_.emit_instruction(word, guard); }

  unsigned get_predicate_mask() const {
    return 1 << (invalid_ - kFirstPredicate) | 1 << (condition_ - kFirstPredicate);
  }

  void emit_entry(const Label& entry) {
    assembler_.bind_label(entry);
    emit_instruction(encode_save_predicates(registers_.get_saved_predicates(), get_predicate_mask()));
  }

  // `invalid_` = `condition` and the lane makes the access.
  void emit_activity_test(Operand condition) {
    emit_instruction(encode_logic(step_, site_word_, LogicTable::bitwise_and, make_immediate(SiteWord::kWidthMask)));
    emit_instruction(encode_compare(invalid_, step_, Comparison::not_equal, make_register(kZeroRegister),
                                    Combination::logical_and, condition));
  }

  void emit_parameter_load(Register destination, size_t member_offset) {
    emit_instruction(encode_constant_load(destination, 8, parameters_offset_ + member_offset));
  }

  // `result` = (a `comparison` b) or `other`, on pairs.
  void emit_wide_compare(Register result, Register a, Comparison comparison, Register b, Operand other = kNever) {
    emit_instruction(encode_compare(condition_, a, comparison, make_register(b)));
    emit_instruction(
        encode_compare(result, a + 1, comparison, make_register(b + 1), Combination::logical_or, other, condition_));
  }

  // Moves the address to the access's last byte, or back. An aligned access does not carry. Overwrites `value_`.
  void emit_last_byte_offset(bool is_undone) {
    emit_instruction(encode_logic(value_, site_word_, LogicTable::bitwise_and, make_immediate(SiteWord::kWidthMask)));
    emit_instruction(encode_add(value_, value_, make_immediate(-1)));
    emit_instruction(
        encode_add(address_, address_, is_undone ? negate_operand(make_register(value_)) : make_register(value_)));
  }

  // `value_` holds the beginning of the bounds, and `step_` their offset.
  void emit_bounds_comparison() {
    emit_instruction(
        encode_constant_load(pointer_, 8, parameters_offset_ + sizeof(ProbeParameters) + offsetof(Bounds, end), step_));
    emit_wide_compare(invalid_, address_, Comparison::less, value_);
    emit_last_byte_offset(false);
    emit_wide_compare(invalid_, address_, Comparison::greater_equal, pointer_, make_register(invalid_));
    emit_last_byte_offset(true);
  }

  // A binary search for the last range that begins at or before the last byte.
  void emit_poison_lookup() {
    const int sm = assembler_.get_sm();
    const Label next_step;
    emit_parameter_load(pointer_, offsetof(ProbeParameters, table_descriptor));
    // An unused entry must not be found, because the next entry is read below.
    const Operand max_upper_half = make_immediate((kMaxValidAddress >> 32) - 1);
    emit_instruction(encode_compare(condition_, address_ + 1, Comparison::less, max_upper_half));
    emit_instruction(encode_select(address_ + 1, address_ + 1, max_upper_half, make_register(condition_)));
    emit_last_byte_offset(false);
    emit_instruction(encode_global_load(value_, 8, pointer_, 0, sm));
    emit_instruction(encode_move(pointer_, make_register(value_)));
    emit_instruction(encode_logic(pointer_ + 1, value_ + 1, LogicTable::bitwise_and, make_immediate(0xffff)));
    emit_instruction(encode_shift_right(step_, value_ + 1, 16));
    emit_instruction(encode_shift_add(step_, step_, std::countr_zero(sizeof(Bounds)), make_register(kZeroRegister)));
    emit_instruction(encode_add(pointer_, pointer_, make_register(step_)));

    // `pointer_` is one step past the best range so far.
    assembler_.bind_label(next_step);
    emit_instruction(encode_global_load(value_, 8, pointer_, 0, sm));
    emit_instruction(encode_compare(invalid_, step_, Comparison::greater, make_immediate(sizeof(Bounds))));
    emit_wide_compare(condition_, value_, Comparison::greater, address_);
    emit_instruction(encode_shift_right(step_, step_, 1));
    emit_instruction(encode_add(pointer_, pointer_, negate_operand(make_register(step_))), make_register(condition_));
    emit_instruction(encode_add(pointer_, pointer_, make_register(step_)), negate_operand(make_register(condition_)));
    assembler_.emit_transfer(encode_branch(), next_step, make_register(invalid_));

    // The last step is half an entry, which leads to the range's end.
    emit_last_byte_offset(true);
    emit_instruction(encode_global_load(value_, 8, pointer_, 0, sm));
    emit_instruction(encode_global_load(pointer_, 8, pointer_, sizeof(uint64_t), sm));
    emit_wide_compare(invalid_, value_, Comparison::greater, address_);
  }

  // Replaces the result of the lookup in the lanes whose address is in shared memory.
  void emit_generic_shared_comparison() {
    const Operand is_shared = make_register(condition_);
    emit_instruction(encode_is_shared(condition_, address_));
    emit_instruction(encode_constant_load(step_, 4, parameters_offset_ + offsetof(ProbeParameters, shared_end)));
    emit_instruction(encode_logic(value_, address_, LogicTable::bitwise_and, make_immediate(~kWindowMask)), is_shared);
    emit_instruction(encode_add(pointer_, value_, make_register(step_)), is_shared);
    for (const Register pair : {value_, pointer_})
      emit_instruction(encode_move(pair + 1, make_register(address_ + 1)), is_shared);
    emit_instruction(encode_logic(step_, site_word_, LogicTable::bitwise_and, make_immediate(SiteWord::kWidthMask)));
    emit_instruction(encode_add(step_, step_, make_register(address_)));
    emit_instruction(encode_compare(invalid_, step_, Comparison::greater, make_register(pointer_)), is_shared);
  }

  // Loads the aligned 16 bytes around the address into `value_` and `pointer_`.
  void emit_word_loads(const Label& entry, bool is_shared) {
    const int sm = assembler_.get_sm();
    emit_entry(entry);
    emit_activity_test(kAlways);
    emit_instruction(encode_logic(pointer_, address_, LogicTable::bitwise_and, make_immediate(-16)));
    emit_instruction(encode_move(pointer_ + 1, make_register(address_ + 1)));
    for (const auto& [pair, offset] : {std::pair(value_, 0), std::pair(pointer_, 8)}) {
      emit_instruction(is_shared ? encode_shared_load(pair, 8, pointer_, offset)
                                 : make_load_coherent(encode_generic_load(pair, 8, pointer_, offset, sm), sm),
                       make_register(invalid_));
    }
  }

  // Leaves in the site word the mask of the access's words that match.
  void emit_pattern_match() {
    using enum LogicTable;
    constexpr unsigned kMaskShift = SiteWord::kWidthBits;
    emit_instruction(encode_move(step_, make_register(kZeroRegister)));
    for (unsigned word = 0; word < 4; ++word) {
      emit_instruction(
          encode_compare(condition_, value_ + word, Comparison::equal, make_immediate(kUninitializedWord)));
      emit_instruction(encode_logic(step_, step_, bitwise_or, make_immediate(1 << word)), make_register(condition_));
    }
    // `value_` gets the words that have a matching neighbor, or need none.
    emit_instruction(encode_shift_right(value_, step_, 1));
    emit_instruction(encode_shift_add(pointer_, step_, 1, make_register(kZeroRegister)));
    emit_instruction(encode_logic(value_, value_, bitwise_or, make_register(pointer_)));
    emit_instruction(
        encode_constant_load(pointer_ + 1, 4, parameters_offset_ + offsetof(ProbeParameters, isolated_words)));
    emit_instruction(encode_shift_right(pointer_, site_word_, kMaskShift + 4));
    for (const Register words : {pointer_, static_cast<Register>(pointer_ + 1)})
      emit_instruction(encode_logic(value_, value_, bitwise_or, make_register(words)));
    emit_instruction(encode_logic(step_, step_, bitwise_and, make_register(value_)));

    emit_instruction(encode_shift_right(value_, address_, 2));
    emit_instruction(encode_logic(value_, value_, bitwise_and, make_immediate(3)));
    emit_instruction(encode_shift_right(step_, step_, make_register(value_)));
    emit_instruction(encode_shift_add(step_, step_, kMaskShift, make_register(kZeroRegister)));
    emit_instruction(encode_logic(step_, step_, bitwise_and, make_register(site_word_)));
    emit_instruction(encode_compare(invalid_, step_, Comparison::not_equal, make_register(kZeroRegister)));
    emit_instruction(encode_logic(site_word_, site_word_, bitwise_and,
                                  make_immediate(~((SiteWord::kMaxSourceCount - 1) << kMaskShift))));
    emit_instruction(encode_logic(site_word_, site_word_, bitwise_or, make_register(step_)));
  }

  void emit_empty_range() { emit_instruction(encode_move(value_ + 1, make_immediate(kMaxValidAddress >> 32))); }

  void emit_record(const Label& is_done) {
    const int sm = assembler_.get_sm();
    const Operand guard = make_register(invalid_);
    emit_parameter_load(pointer_, offsetof(ProbeParameters, site_counters));
    emit_instruction(encode_shift_right(step_, site_word_, SiteWord::kWidthBits + SiteWord::kSourceBits));
    emit_instruction(encode_shift_add(pointer_, step_, 2, make_register(pointer_)));
    emit_instruction(encode_move(value_, make_immediate(1)));
    emit_instruction(encode_atomic_add(step_, pointer_, value_, sm), guard);
    emit_instruction(encode_compare(invalid_, step_, Comparison::equal, make_register(kZeroRegister),
                                    Combination::logical_and, guard));
    emit_instruction(encode_vote_any(condition_, invalid_));
    assembler_.emit_transfer(encode_branch(), is_done, negate_operand(make_register(condition_)));

    if (entries_.has_generic_accesses) {
      emit_instruction(encode_is_shared(condition_, address_));
      emit_instruction(encode_move(address_ + 1, make_immediate(kSharedAddressTag)), make_register(condition_));
    }
    emit_parameter_load(pointer_, offsetof(ProbeParameters, record_counter));
    emit_instruction(encode_atomic_add(step_, pointer_, value_, sm), guard);
    emit_parameter_load(pointer_, offsetof(ProbeParameters, records));
    emit_instruction(encode_logic(value_, step_, LogicTable::bitwise_and, make_immediate(kProbeRecordCount - 1)));
    emit_instruction(
        encode_shift_add(pointer_, value_, std::countr_zero(sizeof(ProbeRecord)), make_register(pointer_)));
    emit_instruction(encode_global_store(pointer_, offsetof(ProbeRecord, site), 4, site_word_, sm), guard);
    emit_instruction(encode_global_store(pointer_, offsetof(ProbeRecord, address), 8, address_, sm), guard);
    emit_parameter_load(value_, offsetof(ProbeParameters, launch_id));
    emit_instruction(encode_global_store(pointer_, offsetof(ProbeRecord, launch_id), 8, value_, sm), guard);
    for (unsigned axis = 0; axis < 3; ++axis) {
      emit_instruction(encode_special_load(value_, SpecialRegister::thread_x, axis));
      emit_instruction(encode_special_load(value_ + 1, SpecialRegister::block_x, axis));
      emit_instruction(encode_global_store(pointer_, offsetof(ProbeRecord, thread) + 4 * axis, 4, value_, sm), guard);
      emit_instruction(encode_global_store(pointer_, offsetof(ProbeRecord, block) + 4 * axis, 4, value_ + 1, sm),
                       guard);
    }
    emit_instruction(encode_system_fence());
    emit_instruction(encode_add(step_, step_, make_immediate(1)));
    emit_instruction(encode_global_store(pointer_, offsetof(ProbeRecord, stamp), 4, step_, sm), guard);
    // The access itself may fault.
    emit_instruction(encode_system_fence());
  }

  Assembler& assembler_;
  const RoutineRegisters registers_;
  const uint32_t parameters_offset_;
  const RoutineEntries& entries_;
  const Register address_ = registers_.get_address(), site_word_ = registers_.get_site_word();
  const Register value_ = registers_.get_value(), pointer_ = registers_.get_pointer(), step_ = registers_.get_step();
  const Register invalid_ = registers_.predicates[0], condition_ = registers_.predicates[1];
};

}  // namespace

void emit_check_routine(Assembler& assembler, const RoutineRegisters& registers, uint32_t parameters_offset,
                        const RoutineEntries& entries) {
  RoutineEmitter(assembler, registers, parameters_offset, entries).emit_routine();
}

}  // namespace cuwarden::code
