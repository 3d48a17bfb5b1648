#include "code/transform/code_editor.h"

#include <utility>

#include "code/sass/opcodes.h"
#include "core/one_of.h"

namespace cuwarden::code {
namespace {

constexpr size_t kCodeAlignment = 8;   // instructions
constexpr size_t kPaddingLength = 16;  // the GPU fetches instructions past the last one

InstructionWord make_marker() { return make_idle_word(encode_move(kZeroRegister, make_immediate(0x61777563))); }

std::vector<InstructionWord> read_words(Bytes code) {
  std::vector<InstructionWord> words(code.size() / kInstructionSize);
  std::ranges::copy(code.first(words.size() * kInstructionSize), std::as_writable_bytes(std::span(words)).begin());
  return words;
}

// Waiting for a scoreboard also waits for the kernel's own instructions on it.
uint8_t select_scoreboard(std::span<const InstructionWord> words) {
  std::array<size_t, kNoScoreboard + 1> use_counts{};
  for (const InstructionWord word : words) {
    const Scheduling scheduling = get_scheduling(word);
    ++use_counts[scheduling.write_scoreboard];
    ++use_counts[scheduling.read_scoreboard];
  }
  return std::min_element(use_counts.begin(), use_counts.begin() + kScoreboardCount) - use_counts.begin();
}

void edit_scheduling(InstructionWord& word, const auto& edit) {
  Scheduling scheduling = get_scheduling(word);
  edit(scheduling);
  word = set_scheduling(word, scheduling);
}

}  // namespace

InstructionWord make_idle_word(InstructionWord word) { return set_scheduling(word, {}); }

InstructionWord clear_reuse_flags(InstructionWord word) {
  edit_scheduling(word, [](Scheduling& scheduling) { scheduling.reuse_mask = 0; });
  return word;
}

InstructionWord make_trampoline_branch(InstructionWord displaced, int64_t distance, int sm) {
  const Scheduling scheduling{
      .stall = Assembler::kBranchStall, .keeps_warp = true, .wait_mask = get_scheduling(displaced).wait_mask};
  return set_scheduling(set_target(encode_branch(), distance, sm), scheduling);
}

size_t get_padded_length(size_t length) { return (length + kPaddingLength) / kCodeAlignment * kCodeAlignment; }

CodeEditor::CodeEditor(Bytes code, int sm, std::span<const uint32_t> indirect_targets, bool has_unknown_callers)
    : sm_(sm),
      words_(read_words(code)),
      graph_(code, sm, indirect_targets),
      liveness_(graph_, words_, sm, has_unknown_callers),
      scoreboard_(select_scoreboard(words_)),
      cold_code_(sm, scoreboard_) {}

void CodeEditor::replace_with_nop(size_t index) {
  Scheduling scheduling = get_scheduling(words_[index]);
  scheduling.write_scoreboard = scheduling.read_scoreboard = kNoScoreboard;
  scheduling.reuse_mask = 0;
  words_[index] = set_scheduling(encode_nop(), scheduling);
}

bool CodeEditor::can_wait_for_all() const {
  constexpr unsigned kFirstQueuedOpcode = 0x100;
  for (size_t index = 0; index < words_.size(); ++index) {
    if (graph_[index].op != Op::unknown || words_[index] % 512 < kFirstQueuedOpcode) continue;
    const Scheduling scheduling = get_scheduling(words_[index]);
    if (scheduling.write_scoreboard == kNoScoreboard && scheduling.read_scoreboard == kNoScoreboard) return false;
  }
  return true;
}

void CodeEditor::add_missing_scoreboards(const RegisterSet& registers) {
  // Predicates are read when an instruction issues, and R1 is overwritten only if the code does not use it.
  const RegisterSet sources = (registers & kThreadRegisters).reset(kStackPointer);
  for (size_t index = 0; index < words_.size(); ++index) {
    const Instruction& instruction = graph_[index];
    const RegisterUsage& usage = liveness_.get_usage(index);
    // A scoreboard on another kind of instruction may be invalid, and is then never released.
    const bool accepts_scoreboard = instruction.memory || instruction.destination < kZeroRegister ||
                                    is_texture_fetch(words_[index] % 512) ||
                                    instruction.predicate_results[0] != kTruePredicate ||
                                    is_one_of(instruction.mnemonic, {"R2UR", "REDUX", "STAS", "STTM", "SYNCS"});
    if (usage.unit != ExecutionUnit::queued || !accepts_scoreboard) continue;
    edit_scheduling(words_[index], [&](Scheduling& scheduling) {
      if (scheduling.write_scoreboard != kNoScoreboard) return;
      const bool is_written = (instruction.writes & registers).any();
      const bool is_read = scheduling.read_scoreboard == kNoScoreboard && (usage.reads & sources).any();
      if (!is_written && !is_read) return;
      (is_written ? scheduling.write_scoreboard : scheduling.read_scoreboard) = scoreboard_;
    });
  }
}

void CodeEditor::assume_preceding_writes(size_t index, Assembler& trampolines) const {
  constexpr int kMaxLatency = 15;
  for (int age = Assembler::kBranchStall; age < kMaxLatency && index > 0;) {
    if (!graph_.has_single_fallthrough(--index)) return trampolines.assume_written(RegisterSet().set(), age + 1);
    age += std::max<int>(get_scheduling(words_[index]).stall, 1);
    if (liveness_.get_usage(index).unit != ExecutionUnit::queued) trampolines.assume_written(graph_[index].writes, age);
  }
}

CodeEditor::Result CodeEditor::build_code() {
  Assembler trampolines(sm_, scoreboard_);
  std::map<size_t, std::pair<Label, Label>> labels;  // of each trampoline and its displaced instruction
  for (const auto& [index, probes] : probes_) {
    const auto& [start, displaced] = labels[index];
    trampolines.bind_label(start);
    assume_preceding_writes(index, trampolines);
    for (const Probe& probe : probes) probe(trampolines, cold_code_);
    trampolines.emit_unchanged(words_[index], displaced);
    trampolines.emit_transfer(encode_branch(), Label((index + 1) * kInstructionSize));
  }

  Result result{words_};
  do {
    result.code.push_back(make_marker());
  } while (result.code.size() % kCodeAlignment != 0);
  cold_code_.place_code(trampolines.place_code(result.code.size() * kInstructionSize));
  trampolines.append_code(result.code);
  cold_code_.append_code(result.code);
  result.code.resize(get_padded_length(result.code.size()), make_idle_word(encode_nop()));

  for (const auto& [index, trampoline] : labels) {
    const auto offset = static_cast<int64_t>(index * kInstructionSize);
    result.code[index] = make_trampoline_branch(words_[index], trampoline.first.get_offset() - offset, sm_);
    if (index > 0) result.code[index - 1] = clear_reuse_flags(result.code[index - 1]);
    result.moved_offsets[offset] = trampoline.second.get_offset();
  }
  return result;
}

std::optional<OriginalCode> OriginalCode::recover_code(Bytes code, int sm) {
  if (!can_decode(sm)) return std::nullopt;
  OriginalCode original;
  original.words_ = read_words(code);
  std::vector<InstructionWord>& words = original.words_;
  const size_t size = std::ranges::find(words, make_marker()) - words.begin();
  if (size == words.size()) return std::nullopt;
  // Only a trampoline's last instruction branches into the original code.
  std::vector<uint32_t> branch_targets;  // of the current trampoline
  for (size_t index = size + 1; index < words.size(); ++index) {
    const Instruction instruction = decode_instruction(get_object_bytes(words[index]), sm);
    if (instruction.op != Op::branch || !instruction.target) continue;
    const size_t target = index + *instruction.target / static_cast<int64_t>(kInstructionSize), displaced = target - 1;
    if (displaced >= size) {
      branch_targets.push_back(target * kInstructionSize);
      continue;
    }
    for (const uint32_t offset : std::exchange(branch_targets, {})) {
      if (offset > index * kInstructionSize) original.offsets_by_stub_start_[offset] = displaced * kInstructionSize;
    }
    words[displaced] = words[index - 1];
    original.offsets_by_trampoline_end_[index * kInstructionSize] = displaced * kInstructionSize;
  }
  words.resize(size);
  return original;
}

std::optional<uint32_t> OriginalCode::find_original_offset(uint32_t offset) const {
  if (offset < get_bytes().size()) return offset;
  const auto trampoline = offsets_by_trampoline_end_.lower_bound(offset);
  if (trampoline != offsets_by_trampoline_end_.end())
    return trampoline->second + (trampoline->first == offset ? kInstructionSize : 0);
  // Subroutines precede the first stub.
  const auto next_stub = offsets_by_stub_start_.upper_bound(offset);
  return next_stub != offsets_by_stub_start_.begin() ? std::optional(std::prev(next_stub)->second) : std::nullopt;
}

}  // namespace cuwarden::code
