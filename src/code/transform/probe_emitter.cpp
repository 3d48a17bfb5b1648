#include "code/transform/probe_emitter.h"

namespace cuwarden::code {
namespace {

constexpr int kMatrixLatency = 60;  // cycles, with a margin

}  // namespace

bool has_plain_base(const MemoryOperand& memory) {
  return memory.uniform == kZeroRegister &&
         (is_global(memory) ? memory.wide && memory.base != kZeroRegister : memory.scale == 1);
}

void emit_base_address(Assembler& assembler, Register destination, const MemoryOperand& memory) {
  const auto emit = [&](InstructionWord word) { assembler.emit_instruction(word); };
  if (!is_global(memory))
    return emit(
        encode_shift_add(destination, memory.base, std::countr_zero(memory.scale), make_register(memory.uniform)));
  for (const unsigned word : {0, 1})
    emit(encode_move(destination + word,
                     make_register(memory.uniform != kZeroRegister ? memory.uniform + word : kZeroRegister)));
  if (memory.base == kZeroRegister) return;
  emit(encode_wide_add(destination, memory.base, false, destination));
  if (memory.wide) emit(encode_add(destination + 1, destination + 1, make_register(memory.base + 1)));
}

ProbeEmitter::ProbeEmitter(const CodeEditor& editor, size_t index, const ProbeResources& resources)
    : resources_(&resources), has_matrix_instructions_(editor.get_liveness().has_matrix_instructions()) {
  const Liveness& liveness = editor.get_liveness();
  RegisterSet existing = resources.scratch_registers;
  if (resources.reallocates_registers)
    existing |= (kThreadRegisters >> (kZeroRegister - liveness.get_register_limit(index))).reset(kStackPointer);
  pending_writes_ = liveness.get_pending_writes(index);
  unallocated_ = free_ = (liveness.get_free_registers(index) & existing) | resources.unused_registers;
}

std::optional<Register> ProbeEmitter::allocate_registers(unsigned count) {
  for (unsigned end = kZeroRegister / count * count; end != 0; end -= count) {
    unsigned first = end;
    while (end - first < count && unallocated_[first - 1]) --first;
    if (end - first < count) continue;
    for (unsigned reg = first; reg < end; ++reg) unallocated_.reset(reg);
    return first;
  }
  return std::nullopt;
}

bool ProbeEmitter::allocate_predicates(unsigned count, const RegisterSet& guards) {
  for (const bool takes_live : {false, true}) {
    for (Register reg = kTruePredicate; reg-- > kFirstPredicate && predicates_.size() < count;) {
      // A predicate with a queued write cannot be saved and restored.
      if (takes_live ? free_[reg] || guards[reg] || pending_writes_[reg] : !free_[reg]) continue;
      predicates_.push_back(reg);
      backup_mask_ |= takes_live << (reg - kFirstPredicate);
    }
  }
  if (backup_mask_ != 0) predicate_backup_ = allocate_registers(1).value_or(kZeroRegister);
  return predicates_.size() == count && (backup_mask_ == 0 || predicate_backup_ != kZeroRegister);
}

void ProbeEmitter::emit_predicate_save(Assembler& assembler) const {
  if (backup_mask_ != 0) assembler.emit_instruction(encode_save_predicates(predicate_backup_, backup_mask_));
}

void ProbeEmitter::emit_predicate_restore(Assembler& assembler) const {
  if (backup_mask_ != 0) assembler.emit_instruction(encode_restore_predicates(predicate_backup_, backup_mask_));
}

void ProbeEmitter::emit_predicate_reset(Assembler& assembler) const {
  assembler.emit_instruction(
      encode_compare(predicates_[0], kZeroRegister, Comparison::not_equal, make_register(kZeroRegister)));
}

void ProbeEmitter::emit_branching_test(Assembler& trampoline, Assembler& cold_code, const Emit& emit_test,
                                       const Emit& emit_failure) const {
  const Label has_failed, is_checked;
  emit_predicate_save(trampoline);
  emit_test(trampoline);
  trampoline.emit_branch_if_any(predicates_[0], has_failed);
  emit_predicate_restore(trampoline);
  trampoline.bind_label(is_checked);

  cold_code.bind_label(has_failed);
  emit_predicate_restore(cold_code);
  emit_failure(cold_code);
  cold_code.emit_transfer(encode_branch(), is_checked);
}

void ProbeEmitter::emit_skipping_test(Assembler& assembler, const Emit& emit_test, const Emit& emit_failure) const {
  const Label has_failed, is_checked;
  emit_predicate_save(assembler);
  emit_test(assembler);
  assembler.emit_branch_if_any(predicates_[0], has_failed);
  emit_predicate_restore(assembler);
  assembler.emit_transfer(encode_branch(), is_checked);
  assembler.bind_label(has_failed);
  emit_predicate_restore(assembler);
  emit_failure(assembler);
  assembler.bind_label(is_checked);
}

int32_t ProbeEmitter::get_spill_offset(Register reg) const {
  return 4 * (reg - resources_->routine.first) - static_cast<int32_t>(kSpillSize);
}

void ProbeEmitter::emit_call_scope(Assembler& assembler, const Emit& emit_calls) const {
  const RoutineRegisters& registers = resources_->routine;
  std::vector<Register> spilled;
  for (Register pair = registers.first; registers.contains(pair); pair += 2) {
    if (!free_[pair] || !free_[pair + 1]) spilled.push_back(pair);
  }
  const auto has_queued_write = [&](Register reg) { return pending_writes_[reg]; };
  if (!spilled.empty() || std::ranges::any_of(registers.predicates, has_queued_write))
    assembler.emit_wait_for_all(has_matrix_instructions_ ? kMatrixLatency : 8);
  const Register spill_base = resources_->spill_base;
  if (!spilled.empty() && resources_->is_spill_base_loaded()) {
    const uint32_t top_offset = get_stack_top_offset(assembler.get_sm());
    assembler.emit_instruction(spill_base == kStackPointer ? encode_constant_load(kStackPointer, 4, top_offset)
                                                           : encode_uniform_constant_move(spill_base, top_offset));
  }
  for (const Register pair : spilled)
    assembler.emit_instruction(encode_stack_store(get_spill_offset(pair), 8, pair, spill_base));
  emit_calls(assembler);
  for (const Register pair : spilled)
    assembler.emit_instruction(encode_stack_load(pair, 8, get_spill_offset(pair), spill_base));
}

Register ProbeEmitter::emit_operand_load(Assembler& assembler, Register reg, unsigned width, Register temporary) const {
  if (!resources_->routine.contains(reg)) return reg;
  assembler.emit_instruction(encode_stack_load(temporary, width, get_spill_offset(reg), resources_->spill_base));
  return temporary;
}

void ProbeEmitter::emit_address(Assembler& assembler, const MemoryOperand& original) const {
  const RoutineRegisters& registers = resources_->routine;
  const Register address = registers.get_address(), value = registers.get_value();
  const auto emit = [&](InstructionWord word) { assembler.emit_instruction(word); };
  MemoryOperand memory = original;
  memory.base = emit_operand_load(assembler, memory.base, memory.wide ? 8 : 4, registers.get_pointer());
  if (!has_plain_base(memory)) {
    emit_base_address(assembler, address, memory);
    memory.base = address;
  }
  if (is_global(memory)) {
    emit(encode_move(value, make_immediate(memory.offset)));
    return emit(encode_wide_add(address, value, true, memory.base));
  }
  const bool is_local = memory.space == AddressSpace::local;
  emit(encode_add(address, memory.base,
                  make_immediate(int64_t{memory.offset} + (is_local ? resources_->stack_size : 0))));
  if (is_local) {
    emit(encode_constant_load(value, 4, get_stack_top_offset(assembler.get_sm())));
    emit(encode_add(address, address, negate_operand(make_register(value))));
  }
  emit(encode_move(address + 1, make_register(kZeroRegister)));
}

void ProbeEmitter::emit_call(Assembler& assembler, const Label& entry, const PlannedAccess& access,
                             uint32_t source) const {
  const MemoryOperand& memory = access.memory;
  const RoutineRegisters& registers = resources_->routine;
  const Register word = registers.get_site_word(), value = registers.get_value();
  const auto emit = [&](InstructionWord instruction) { assembler.emit_instruction(instruction); };
  const auto active = std::bit_cast<uint32_t>(SiteWord{memory.width, source, access.site});
  const bool is_conditional = access.guard != kAlways || memory.enabled != kAlways;
  if (memory.has_skip_count) {
    emit(encode_logic(value, registers.get_address(), LogicTable::bitwise_and, make_immediate(memory.width - 1)));
    emit(encode_add(registers.get_address(), registers.get_address(), negate_operand(make_register(value))));
    emit(encode_move(value + 1, make_immediate(active)));
    emit(encode_add(value, value + 1, negate_operand(make_register(value))));
  }
  const Operand active_word = memory.has_skip_count ? make_register(value) : make_immediate(active);
  emit(encode_move(word, is_conditional ? make_immediate(active & ~SiteWord::kWidthMask) : active_word));
  if (is_conditional)
    assembler.emit_instruction(encode_select(word, word, active_word, negate_operand(memory.enabled)), access.guard);
  if (memory.lane_count < 32) {
    // The highest bits of (lane - lane_count) are a mask for the width.
    emit(encode_special_load(value, SpecialRegister::lane));
    emit(encode_add(value, value, make_immediate(-memory.lane_count)));
    emit(encode_shift_right(value, value, 32 - SiteWord::kWidthBits));
    emit(encode_logic(value, value, LogicTable::bitwise_or, make_immediate(~SiteWord::kWidthMask)));
    emit(encode_logic(word, word, LogicTable::bitwise_and, make_register(value)));
  }

  const Label has_returned;
  assembler.emit_offset_load(registers.get_return_offset(), has_returned);
  assembler.emit_transfer(encode_call(), entry);
  assembler.bind_label(has_returned);
}

}  // namespace cuwarden::code
