#include "code/sass/assembler.h"

namespace cuwarden::code {
namespace {

// In cycles. Each is at least the distance that NVIDIA's compiler keeps.
constexpr int kGuardLatency = 13;             // of a predicate that anything but the ALU reads, and of R2P
constexpr int kCompiledRegisterLatency = 10;  // that of HFMA2, which also loads immediates
constexpr int kCompiledLatency = 15;          // of predicates and uniform registers
constexpr int kScoreboardLatency = 2;
constexpr uint8_t kFenceStall = 7;
constexpr uint8_t kMaxStallWithinWarp = 11;

}  // namespace

void Assembler::assume_written(const RegisterSet& registers, int age) {
  if (age < kCompiledLatency) recent_writes_.push_back({registers, cycle_ - age, Producer::compiled});
}

int Assembler::compute_latency(const RecentWrite& write, const RegisterSet& used, const RegisterSet& early_predicates,
                               bool is_alu) const {
  const RegisterSet shared = write.registers & used;
  if (shared.none()) return 0;
  const bool has_predicate = (shared & ~kThreadRegisters).any();
  if (write.producer == Producer::compiled) return has_predicate ? kCompiledLatency : kCompiledRegisterLatency;
  const bool is_fast = is_alu && write.producer == Producer::alu;
  if (has_predicate && (!is_fast || (shared & early_predicates).any())) return kGuardLatency;
  if (is_fast) return sm_ >= 120 ? 5 : 4;
  return sm_ < 80 ? 8 : 6;
}

void Assembler::append_word(InstructionWord word, Scheduling scheduling) {
  scheduling.keeps_warp = scheduling.stall <= kMaxStallWithinWarp;
  words_.push_back(set_scheduling(word, scheduling));
  cycle_ += scheduling.stall;
  can_extend_stall_ = true;
  std::erase_if(recent_writes_, [&](const RecentWrite& write) { return cycle_ - write.cycle >= kCompiledLatency; });
}

void Assembler::stall_until(int cycle) {
  while (cycle_ < cycle) {
    InstructionWord word = encode_nop();
    Scheduling scheduling;
    if (can_extend_stall_ && get_scheduling(words_.back()).stall < kMaxStall) {
      word = words_.back();
      words_.pop_back();
      scheduling = get_scheduling(word);
      cycle_ -= scheduling.stall;
    }
    scheduling.stall = std::min<int>(cycle - cycle_, kMaxStall);
    append_word(word, scheduling);
  }
}

uint8_t Assembler::take_wait_mask() {
  const bool is_pending = pending_writes_.any() || pending_reads_.any();
  pending_writes_ = pending_reads_ = {};
  return is_pending ? 1 << scoreboard_ : 0;
}

void Assembler::emit_instruction(InstructionWord word, Operand guard) {
  word = set_guard(word, guard);
  const Instruction instruction = decode_instruction(get_object_bytes(word), sm_);
  const RegisterUsage usage = decode_register_usage(get_object_bytes(word), sm_, instruction);
  const bool is_alu = instruction.op == Op::move || instruction.mnemonic == "P2R" ||
                      (instruction.op > Op::special && instruction.op != Op::multiply_add);
  const RegisterSet used = usage.reads | instruction.writes;
  int cycle = cycle_;
  for (const RecentWrite& write : recent_writes_)
    cycle = std::max(cycle, write.cycle + compute_latency(write, used, RegisterSet().set(guard.reg), is_alu));
  stall_until(cycle);

  Scheduling scheduling{.stall = 1};
  if ((pending_writes_ & used).any() || (pending_reads_ & instruction.writes).any())
    scheduling.wait_mask = take_wait_mask();
  if (usage.unit != ExecutionUnit::queued) {
    recent_writes_.push_back({instruction.writes, cycle_, is_alu ? Producer::alu : Producer::slow});
  } else if (instruction.memory || instruction.writes.any()) {
    (instruction.writes.any() ? scheduling.write_scoreboard : scheduling.read_scoreboard) = scoreboard_;
    scheduling.stall =
        instruction.memory && instruction.memory->space != AddressSpace::constant ? 4 : kScoreboardLatency;
    pending_writes_ |= instruction.writes;
    pending_reads_ |= usage.reads & kThreadRegisters;
  } else {
    scheduling.stall = kFenceStall;
  }
  append_word(word, scheduling);
}

// Stalls until every fixed-latency result is at most `remaining_cycles` away, whatever reads it.
void Assembler::wait_for_results(int remaining_cycles) {
  int cycle = cycle_;
  for (const RecentWrite& write : recent_writes_)
    cycle = std::max(cycle, write.cycle + compute_latency(write, write.registers, {}, false) - remaining_cycles);
  stall_until(cycle);
}

void Assembler::emit_transfer(InstructionWord word, const Label& target, Operand guard) {
  const bool has_sources = guard != kAlways || decode_instruction(get_object_bytes(word), sm_).op == Op::ret;
  wait_for_results(has_sources ? 0 : kBranchStall);
  references_.push_back({words_.size(), target, true});
  append_word(set_guard(word, guard), {.stall = kBranchStall, .wait_mask = take_wait_mask()});
  recent_writes_.clear();
  can_extend_stall_ = false;
}

void Assembler::emit_branch_if_any(Register predicate, const Label& target) {
  if (sm_ < 90) emit_instruction(encode_vote_any(predicate, predicate));
  emit_transfer(sm_ < 90 ? encode_branch() : encode_branch_if_any(), target, make_register(predicate));
}

void Assembler::emit_offset_load(Register destination, const Label& label) {
  emit_instruction(encode_move(destination, make_immediate(0)));
  references_.push_back({words_.size() - 1, label, false});
}

void Assembler::emit_wait_for_all(int cycle_count) {
  take_wait_mask();
  append_word(encode_nop(), {.stall = 1, .wait_mask = (1 << kScoreboardCount) - 1});
  stall_until(cycle_ + cycle_count);
}

void Assembler::emit_unchanged(InstructionWord word, const Label& label) {
  // The compiler has already kept this instruction far enough from its own producers.
  std::erase_if(recent_writes_, [](const RecentWrite& write) { return write.producer == Producer::compiled; });
  bind_label(label);
  Scheduling scheduling = get_scheduling(word);
  scheduling.reuse_mask = 0;
  words_.push_back(set_scheduling(word, scheduling));
}

void Assembler::bind_label(const Label& label) {
  if (const uint8_t wait_mask = take_wait_mask()) append_word(encode_nop(), {.stall = 1, .wait_mask = wait_mask});
  wait_for_results(0);
  labels_.emplace_back(words_.size(), label);
  recent_writes_.clear();
  can_extend_stall_ = false;
}

uint32_t Assembler::place_code(uint32_t offset) {
  for (const auto& [index, label] : labels_) label.set_offset(offset + index * kInstructionSize);
  return offset + words_.size() * kInstructionSize;
}

void Assembler::append_code(std::vector<InstructionWord>& code) const {
  const size_t start = code.size();
  code.insert(code.end(), words_.begin(), words_.end());
  for (const auto& [index, label, is_relative] : references_) {
    InstructionWord& word = code[start + index];
    const auto offset = static_cast<int64_t>((start + index) * kInstructionSize);
    word = is_relative ? set_target(word, label.get_offset() - offset, sm_) : set_immediate(word, label.get_offset());
  }
}

}  // namespace cuwarden::code
