// Inserts probes into one code section. No instruction changes its offset, so branches, jump tables and line tables
// stay valid, but for the one that a probe precedes. That becomes a branch to a trampoline:
//
//   original code | a marker | trampolines: probes, the displaced instruction, a branch back | code that seldom runs
#pragma once

#include <functional>
#include <map>

#include "code/analysis/liveness.h"
#include "code/sass/assembler.h"

namespace cuwarden::code {

// With no stall and no scoreboard, as compiled code has for padding.
InstructionWord make_idle_word(InstructionWord word);
InstructionWord clear_reuse_flags(InstructionWord word);
// The branch that replaces `displaced`, and has its waits. `distance` is in bytes. The preceding instruction must lose
// its reuse flags.
InstructionWord make_trampoline_branch(InstructionWord displaced, int64_t distance, int sm);
// The length of a section that holds `length` instructions and the padding after them.
size_t get_padded_length(size_t length);

class CodeEditor {
 public:
  // Emits a probe into `trampoline`, and what it seldom needs into `cold_code`. It must leave all live registers as
  // they were.
  using Probe = std::function<void(Assembler& trampoline, Assembler& cold_code)>;

  // `indirect_targets` and `has_unknown_callers` are as for ControlFlowGraph and Liveness.
  CodeEditor(Bytes code, int sm, std::span<const uint32_t> indirect_targets, bool has_unknown_callers);

  const ControlFlowGraph& get_graph() const { return graph_; }
  const Liveness& get_liveness() const { return liveness_; }
  InstructionWord get_word(size_t index) const { return words_[index]; }
  std::span<const InstructionWord> get_words() const { return words_; }
  Assembler& get_cold_code() { return cold_code_; }

  // The instruction must not depend on its own address. Several probes run in the order of the calls.
  void insert_probe(size_t index, Probe probe) { probes_[index].push_back(std::move(probe)); }
  // Keeps the instruction's scheduling, but for its scoreboards.
  void replace_with_nop(size_t index);
  // False if an unknown instruction that may be queued has no scoreboard, and cannot safely be given one.
  bool can_wait_for_all() const;
  // Afterwards, Assembler::emit_wait_for_all() also waits for every queued access to `registers`.
  void add_missing_scoreboards(const RegisterSet& registers);

  struct Result {
    std::vector<InstructionWord> code;
    std::map<uint32_t, uint32_t> moved_offsets;  // of each displaced instruction
  };
  Result build_code();

 private:
  void assume_preceding_writes(size_t index, Assembler& trampolines) const;

  int sm_;
  std::vector<InstructionWord> words_;
  ControlFlowGraph graph_;
  Liveness liveness_;
  uint8_t scoreboard_;
  Assembler cold_code_;
  std::map<size_t, std::vector<Probe>> probes_;
};

// Undoes CodeEditor::build_code(), for a section of a core dump.
class OriginalCode {
 public:
  // Returns nullopt unless `code` has trampolines. Accepts arbitrary bytes.
  static std::optional<OriginalCode> recover_code(Bytes code, int sm);

  Bytes get_bytes() const { return std::as_bytes(std::span(words_)); }
  std::span<const InstructionWord> get_words() const { return words_; }

  // An offset in a trampoline, or in the cold code that it branches to, gives that of its displaced instruction. The
  // branch back gives that of the next. Returns nullopt for a subroutine in the cold code.
  std::optional<uint32_t> find_original_offset(uint32_t offset) const;
  bool is_displaced_instruction(uint32_t offset) const {
    return offsets_by_trampoline_end_.contains(offset + kInstructionSize);
  }
  // True for all added code except displaced instructions and the branches back.
  bool is_probe_instruction(uint32_t offset) const {
    return offset >= get_bytes().size() && !is_displaced_instruction(offset) &&
           !offsets_by_trampoline_end_.contains(offset);
  }

 private:
  std::vector<InstructionWord> words_;
  std::map<uint32_t, uint32_t> offsets_by_trampoline_end_, offsets_by_stub_start_;
};

}  // namespace cuwarden::code
