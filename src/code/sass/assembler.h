// Collects instructions, and gives each the stall count and scoreboards that its dependencies need.
#pragma once

#include <memory>
#include <vector>

#include "code/sass/encoder.h"
#include "code/sass/register_usage.h"

namespace cuwarden::code {

// A byte offset in a section, which is known once every Assembler has been placed. Copies refer to the same one.
class Label {
 public:
  Label() = default;
  explicit Label(uint32_t offset) { set_offset(offset); }

  uint32_t get_offset() const { return *offset_; }
  void set_offset(uint32_t offset) const { *offset_ = offset; }

 private:
  std::shared_ptr<uint32_t> offset_ = std::make_shared<uint32_t>();
};

// No dependency crosses a branch or a label: both wait for all results.
class Assembler {
 public:
  static constexpr uint8_t kBranchStall = 5;

  // All queued instructions use `scoreboard`.
  Assembler(int sm, uint8_t scoreboard) : sm_(sm), scoreboard_(scoreboard) {}

  int get_sm() const { return sm_; }

  // Declares that compiled code began to write `registers`, `age` cycles before the next instruction.
  void assume_written(const RegisterSet& registers, int age);

  void emit_instruction(InstructionWord word, Operand guard = kAlways);
  // A branch, call or return.
  void emit_transfer(InstructionWord word, const Label& target, Operand guard = kAlways);
  // The warp never diverges. Overwrites `predicate`.
  void emit_branch_if_any(Register predicate, const Label& target);
  void emit_offset_load(Register destination, const Label& label);
  // Waits for the compiled code's scoreboards too, and then for `cycle_count` cycles.
  void emit_wait_for_all(int cycle_count);
  // An instruction of compiled code, which keeps its scheduling. Binds `label` to it.
  void emit_unchanged(InstructionWord word, const Label& label);
  void bind_label(const Label& label);

  // Gives the labels their offsets, and returns the offset of the end.
  uint32_t place_code(uint32_t offset);
  // Call once all labels that the code refers to are placed.
  void append_code(std::vector<InstructionWord>& code) const;

 private:
  enum class Producer : uint8_t { alu, slow, compiled };

  struct RecentWrite {
    RegisterSet registers;
    int cycle;
    Producer producer;
  };

  struct Reference {
    size_t index;
    Label label;
    bool is_relative;
  };

  int compute_latency(const RecentWrite& write, const RegisterSet& used, const RegisterSet& early_predicates,
                      bool is_alu) const;
  void stall_until(int cycle);
  void wait_for_results(int remaining_cycles);
  void append_word(InstructionWord word, Scheduling scheduling);
  uint8_t take_wait_mask();

  int sm_;
  uint8_t scoreboard_;
  std::vector<InstructionWord> words_;
  std::vector<std::pair<size_t, Label>> labels_;
  std::vector<Reference> references_;

  int cycle_ = 0;  // at which the next instruction issues
  bool can_extend_stall_ = false;
  std::vector<RecentWrite> recent_writes_;
  RegisterSet pending_writes_, pending_reads_;
};

}  // namespace cuwarden::code
