#include "unit/code/transform/hazard_checker.h"

#include <format>
#include <map>
#include <set>

#include "code/sass/encoder.h"
#include "code/sass/instruction_bits.h"
#include "code/sass/register_usage.h"

namespace cuwarden::code {
namespace {

RegisterSet make_register_interval(unsigned first, unsigned end) {
  return RegisterSet().set() >> (kRegisterCount - (end - first)) << first;
}

const RegisterSet kAllThreadRegisters = make_register_interval(0, kZeroRegister);
const RegisterSet kAllUniformRegisters = make_register_interval(kFirstUniformRegister, kFirstPredicate);
const RegisterSet kAllPredicates = make_register_interval(kFirstPredicate, kRegisterCount);

enum class Pipeline : uint8_t { alu, multiplier, half, fp64, uniform, matrix, other };

struct CodeNode {
  InstructionWord word = 0;
  Instruction instruction;
  RegisterUsage usage;
  Scheduling scheduling;
  Pipeline pipeline = Pipeline::other;
  bool is_inserted = false;
  bool is_queued = false;
  uint32_t predecessor_count = 0;
  std::vector<uint32_t> successors;
  const CodeNode* displaced = nullptr;  // for the branch that replaces it
};

Pipeline get_pipeline(const CodeNode& node) {
  const Instruction& instruction = node.instruction;
  const std::string_view name = instruction.mnemonic;
  if (name.empty() || instruction.op >= Op::branch) return Pipeline::other;
  if (node.usage.unit == ExecutionUnit::matrix) return Pipeline::matrix;
  if (name[0] == 'U') return Pipeline::uniform;
  if (name[0] == 'H' || name == "CS2R") return Pipeline::half;
  if (name[0] == 'D') return Pipeline::fp64;
  if (instruction.memory || name == "VOTE" || name == "R2UR" || name == "CREDUX") return Pipeline::other;
  const bool is_alu = instruction.op != Op::other && instruction.op != Op::multiply_add && name != "VIADD";
  return is_alu || name == "P2R" || name == "R2P" ? Pipeline::alu : Pipeline::multiplier;
}

// In cycles: the least distances in the code of cuBLAS, cuBLASLt and cuDNN, rounded up within each class.
constexpr int kMatrixDistance = 40, kMaxScalarDistance = 14, kScoreboardDistance = 2, kMinTransferStall = 5;

int get_min_distance(const CodeNode& producer, const CodeNode& consumer, const RegisterSet& shared, int sm) {
  using enum Pipeline;
  const Pipeline from = producer.pipeline, to = consumer.pipeline;
  if (from == matrix) return kMatrixDistance;
  if ((shared & kAllUniformRegisters).any()) return from != uniform ? 13 : to == other ? 9 : 6;
  const bool is_slow = from == half || from == fp64;
  if ((shared & kAllPredicates).any()) {
    const bool is_read_early = to == other || shared[consumer.instruction.guard.reg];
    if (is_read_early && (shared & kAllPredicates & consumer.usage.reads).any()) return is_slow ? 14 : 13;
    if (producer.instruction.mnemonic == "R2P") return sm < 80 ? 12 : 5;
  }
  if (is_slow) return 10;
  if (to == other) return sm < 80 ? 8 : 5;
  if (producer.instruction.wide && consumer.instruction.wide && sm < 90) return 6;
  return from == alu && to == alu && sm < 120 ? 4 : 5;
}

// What may hold before an instruction, on some path.
struct PathState {
  std::array<RegisterSet, kNoScoreboard + 1> pending_writes, pending_reads;  // by scoreboard
  RegisterSet warpgroup_operands;
  RegisterSet clobbered;
  RegisterSet unsaved = RegisterSet().set();  // neither the stack nor `predicate_backup` has the kernel's value
  Register predicate_backup = kZeroRegister;
  uint8_t probe_scoreboards = 0;
  uint32_t register_limit = 0;

  bool merge_state(const PathState& other) {
    bool is_changed = false;
    const auto merge_field = [&](auto& field, const auto& value) {
      is_changed |= field != value;
      field = value;
    };
    for (size_t index = 0; index <= kNoScoreboard; ++index) {
      merge_field(pending_writes[index], pending_writes[index] | other.pending_writes[index]);
      merge_field(pending_reads[index], pending_reads[index] | other.pending_reads[index]);
    }
    merge_field(warpgroup_operands, warpgroup_operands | other.warpgroup_operands);
    merge_field(clobbered, clobbered | other.clobbered);
    merge_field(unsaved, unsaved | other.unsaved);
    merge_field(predicate_backup, predicate_backup == other.predicate_backup ? predicate_backup : kZeroRegister);
    merge_field(probe_scoreboards, probe_scoreboards | other.probe_scoreboards);
    merge_field(register_limit, std::min(register_limit, other.register_limit));
    return is_changed;
  }
};

struct SectionCode {
  int sm;
  std::string_view name;
  Bytes original, rewritten;
  std::vector<uint32_t> indirect_targets;
  uint32_t original_register_count, register_count;
  bool is_callee;
};

class SectionChecker {
 public:
  explicit SectionChecker(SectionCode code) : code_(std::move(code)) {}

  void append_hazards(std::vector<std::string>& hazards) {
    decode_nodes();
    link_nodes();
    for (size_t index = 0; index < nodes_.size(); ++index) check_encoding(index);
    for (const size_t entry : routine_entries_) follow_paths(entry);
    follow_paths(0);
    for (size_t index = 0; index < nodes_.size(); ++index) {
      if (is_reached_[index]) check_distances(index, index, 0, RegisterSet().set());
    }
    for (const auto& [index, description] : hazards_) {
      hazards.push_back(std::format("{}+{:#x} {}: {}", code_.name, index * kInstructionSize,
                                    nodes_[index].instruction.mnemonic, description));
    }
  }

 private:
  void add_hazard(size_t index, const std::string& description) { hazards_.try_emplace(index, description); }

  void require_none(size_t index, const RegisterSet& registers, std::string_view description) {
    if (registers.none()) return;
    size_t reg = 0;
    while (!registers[reg]) ++reg;
    add_hazard(index, std::format("register {} {}", reg, description));
  }

  size_t get_target(size_t index) const {
    return index + nodes_[index].instruction.target.value_or(0) / static_cast<int64_t>(kInstructionSize);
  }

  InstructionWord get_original_word(size_t index) const {
    return read_value<InstructionWord>(code_.original, index * kInstructionSize);
  }

  void decode_nodes() {
    for (size_t index = 0; index < nodes_.size(); ++index) {
      CodeNode& node = nodes_[index];
      const Bytes bytes = code_.rewritten.subspan(index * kInstructionSize);
      node.word = read_value<InstructionWord>(bytes);
      node.instruction = decode_instruction(bytes, code_.sm);
      node.usage = decode_register_usage(bytes, code_.sm, node.instruction);
      node.scheduling = get_scheduling(node.word);
      node.pipeline = get_pipeline(node);
      node.is_inserted = index >= original_size_;
      node.is_queued = node.usage.unit == ExecutionUnit::queued || node.scheduling.write_scoreboard != kNoScoreboard ||
                       node.scheduling.read_scoreboard != kNoScoreboard;
      if (!node.is_inserted || !node.instruction.target) continue;
      if (node.instruction.op == Op::call) routine_entries_.insert(get_target(index));
      if (const size_t site = get_target(index) - 1; site < original_size_) {
        nodes_[index - 1].is_inserted = false;
        nodes_[site].displaced = &nodes_[index - 1];
      }
    }

    // The decoder overestimates operands. None is above the kernel's count, and R1 is one only if something writes it.
    RegisterSet existing = ~make_register_interval(std::max(code_.original_register_count, 4U) - 2, kZeroRegister);
    const bool writes_r1 = std::ranges::any_of(
        nodes_, [](const CodeNode& node) { return !node.is_inserted && node.usage.kills[kStackPointer]; });
    for (CodeNode& node : nodes_) {
      if (node.is_inserted) continue;
      const Op op = node.instruction.op;
      if (op == Op::ret && code_.is_callee) node.usage.reads = ~kAllUniformRegisters;
      const bool has_exact_operands = op > Op::memory && op < Op::branch;
      existing[kStackPointer] = writes_r1 || code_.is_callee || has_exact_operands ||
                                (node.instruction.memory && node.instruction.memory->base == kStackPointer);
      node.usage.reads &= existing;
      node.instruction.writes &= existing;
      if (op != Op::call) kernel_uniform_registers_ |= node.instruction.writes & kAllUniformRegisters;
    }
  }

  void link_nodes() {
    std::array<std::vector<uint32_t>, 2> return_points;  // of original and of inserted calls
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const CodeNode& node = nodes_[index];
      if (node.instruction.op == Op::call && node.instruction.target)
        return_points[node.is_inserted].push_back(index + 1);
    }
    for (size_t index = 0; index < nodes_.size(); ++index) {
      CodeNode& node = nodes_[index];
      const Instruction& instruction = node.instruction;
      const bool is_jump = instruction.target || instruction.op == Op::indirect_branch || instruction.op == Op::ret ||
                           instruction.op == Op::exit;
      if (instruction.op == Op::ret) node.successors = return_points[node.is_inserted];
      if (instruction.op == Op::indirect_branch) node.successors = code_.indirect_targets;
      if (instruction.target) node.successors.push_back(get_target(index));
      if (!is_jump || instruction.may_fall_through || instruction.guard != kAlways || instruction.p != kAlways)
        node.successors.push_back(index + 1);
      std::erase_if(node.successors, [&](uint32_t successor) { return successor >= nodes_.size(); });
      for (const uint32_t successor : node.successors) ++nodes_[successor].predecessor_count;
    }
  }

  void check_encoding(size_t index) {
    const CodeNode& node = nodes_[index];
    const Scheduling& scheduling = node.scheduling;
    if (node.is_inserted || node.displaced != nullptr) {
      // The self-branch after a last exit never runs.
      const bool is_transfer = node.instruction.op >= Op::branch && node.instruction.target != 0;
      if (node.instruction.op == Op::unknown) add_hazard(index, "unknown instruction");
      if ((scheduling.keeps_warp && (scheduling.stall == 0 || scheduling.stall > 11)) || scheduling.reuse_mask != 0 ||
          (is_transfer && scheduling.stall < kMinTransferStall) || scheduling.write_scoreboard == kScoreboardCount ||
          scheduling.read_scoreboard == kScoreboardCount)
        add_hazard(index, "invalid scheduling");
    }
    if (index >= original_size_) return;
    const InstructionWord original = get_original_word(index);
    const Scheduling expected = get_scheduling(original);
    const CodeNode& kept = node.displaced != nullptr ? *node.displaced : node;
    if (kept.scheduling.stall < expected.stall || (expected.wait_mask & ~scheduling.wait_mask) != 0)
      add_hazard(index, "lost the original's stall or wait");
    if (node.displaced != nullptr && index > 0 && nodes_[index - 1].scheduling.reuse_mask != 0)
      add_hazard(index, "follows a reuse flag");
    if (is_removed(index) || is_redirected_exit(index)) return;
    const auto is_kept = [](uint8_t before, uint8_t after) { return before == kNoScoreboard || before == after; };
    // The address of a variable replaces an immediate of 0.
    const bool may_be_relocated = kept.instruction.op == Op::move && set_immediate(original, 0) == original &&
                                  kept.instruction.b.kind == Operand::Kind::immediate;
    if (set_scheduling(may_be_relocated ? set_immediate(kept.word, 0) : kept.word, expected) != original ||
        !is_kept(expected.write_scoreboard, kept.scheduling.write_scoreboard) ||
        !is_kept(expected.read_scoreboard, kept.scheduling.read_scoreboard))
      add_hazard(index, "differs from the original");
  }

  // An exit may become a branch, with the same condition, to an error barrier and an unconditional exit.
  bool is_redirected_exit(size_t index) const {
    const Instruction& branch = nodes_[index].instruction;
    const size_t target = get_target(index);
    if (branch.op != Op::branch || target < original_size_ || target + 1 >= nodes_.size()) return false;
    const InstructionWord original = get_original_word(index);
    const Instruction exit = decode_instruction(get_object_bytes(original), code_.sm);
    return exit.op == Op::exit && branch.guard == exit.guard && branch.p == kAlways && exit.p == kAlways &&
           nodes_[target].instruction.mnemonic == "ERRBAR" &&
           set_scheduling(nodes_[target + 1].word, {}) == set_scheduling(set_guard(original, kAlways), {});
  }

  // The load of an unused stack pointer becomes a NOP.
  bool is_removed(size_t index) const {
    if (index >= original_size_) return false;
    const CodeNode& node = nodes_[index].displaced != nullptr ? *nodes_[index].displaced : nodes_[index];
    return node.instruction.mnemonic == "NOP" &&
           decode_instruction(get_object_bytes(get_original_word(index)), code_.sm).destination == kStackPointer;
  }

  // Checks the instructions after `index`, which issues `distance` cycles after `producer_index`. The compiler has
  // overwritten all but the `remaining` registers since.
  void check_distances(size_t producer_index, size_t index, int distance, const RegisterSet& remaining) {
    const CodeNode& producer = nodes_[producer_index];
    const bool is_matrix = producer.pipeline == Pipeline::matrix;
    const bool is_fixed = !producer.is_queued || is_matrix;
    if (is_fixed ? producer.instruction.writes.none() || producer.instruction.op == Op::call : !producer.is_inserted)
      return;
    distance += std::max<int>(nodes_[index].scheduling.stall, 1);
    if (distance >= (is_matrix ? kMatrixDistance : is_fixed ? kMaxScalarDistance : kScoreboardDistance)) return;
    for (const uint32_t successor : nodes_[index].successors) {
      const CodeNode& consumer = nodes_[successor];
      if (!is_fixed) {
        const unsigned mask = 1 << producer.scheduling.write_scoreboard | 1 << producer.scheduling.read_scoreboard;
        if ((consumer.scheduling.wait_mask & mask) != 0) add_hazard(successor, "waits before the scoreboard is set");
      } else if (producer.is_inserted || consumer.is_inserted) {
        RegisterSet shared = producer.instruction.writes & (consumer.usage.reads | consumer.instruction.writes);
        if (is_matrix) shared |= producer.usage.reads & consumer.instruction.writes & kAllThreadRegisters;
        shared &= remaining;
        if (shared.any() && distance < get_min_distance(producer, consumer, shared, code_.sm)) {
          require_none(successor, shared,
                       std::format("is used {} cycles after {}", distance, producer.instruction.mnemonic));
        }
      }
      RegisterSet later = remaining;
      if (!consumer.is_inserted && consumer.instruction.guard == kAlways) later &= ~consumer.usage.kills;
      // The decoder overestimates a matrix result, so it may seem to include an address.
      if (is_matrix && consumer.displaced != nullptr) later &= ~consumer.displaced->usage.reads;
      check_distances(producer_index, successor, distance, later);
    }
  }

  // The routine is followed once, and each call then applies its summary.
  void follow_paths(size_t entry) {
    std::map<size_t, PathState> states = {{entry, {.register_limit = code_.register_count - 2}}};
    for (std::set<size_t> pending = {entry}; !pending.empty();) {
      size_t index = pending.extract(pending.begin()).value();
      for (PathState state = states[index];;) {
        const CodeNode& node = nodes_[index];
        is_reached_[index] = true;
        apply_node(index, state);
        if (node.is_inserted && entry != 0) routine_writes_ |= node.instruction.writes;
        if (node.is_inserted && node.instruction.op == Op::ret) {
          routine_clobbers_ |= state.clobbered;
          break;
        }
        if (node.is_inserted && node.instruction.op == Op::call) {
          ++index;
          continue;
        }
        if (node.successors.size() == 1 && nodes_[node.successors[0]].predecessor_count == 1 &&
            node.successors[0] != entry) {
          index = node.successors[0];
          continue;
        }
        for (const uint32_t successor : node.successors) {
          const auto [position, is_new] = states.try_emplace(successor, state);
          if (is_new || position->second.merge_state(state)) pending.insert(successor);
        }
        break;
      }
    }
  }

  void apply_node(size_t index, PathState& state) {
    const CodeNode& node = nodes_[index];
    const auto& [stall, keeps_warp, write_scoreboard, read_scoreboard, wait_mask, reuse_mask] = node.scheduling;
    for (unsigned scoreboard = 0; wait_mask >> scoreboard != 0; ++scoreboard) {
      if ((wait_mask >> scoreboard & 1) != 0) state.pending_writes[scoreboard] = state.pending_reads[scoreboard] = {};
    }
    state.probe_scoreboards &= ~wait_mask;
    if (state.probe_scoreboards != 0 && (!node.is_inserted || node.instruction.op == Op::ret))
      add_hazard(index, "a probe's queued instruction is pending");
    if (node.is_inserted) {
      check_inserted_operands(index, state);
      track_saved_values(node, state);
    } else {
      apply_original_node(index, state);
    }
    if (!node.is_queued || node.instruction.op == Op::call) return;
    // A fixed-latency instruction without that scoreboard is left to check_distances().
    const bool is_always_queued = node.usage.unit == ExecutionUnit::queued;
    const uint8_t source_scoreboard = read_scoreboard != kNoScoreboard ? read_scoreboard : write_scoreboard;
    if (is_always_queued || write_scoreboard != kNoScoreboard)
      state.pending_writes[write_scoreboard] |= node.instruction.writes;
    state.pending_reads[source_scoreboard] |= node.usage.reads & kAllThreadRegisters;
    if (node.is_inserted && source_scoreboard != kNoScoreboard) state.probe_scoreboards |= 1 << source_scoreboard;
    if (node.is_inserted && write_scoreboard != kNoScoreboard) state.probe_scoreboards |= 1 << write_scoreboard;
  }

  void apply_original_node(size_t index, PathState& state) {
    const CodeNode& node = nodes_[index];
    const Instruction& instruction = node.instruction;
    const InstructionBits bits(get_object_bytes(node.word), code_.sm);
    // No register has a value before the kernel's first instruction.
    if (&node == nodes_[0].displaced && !code_.is_callee) state.clobbered.reset();
    require_none(index, node.usage.reads & state.clobbered & ~kAllUniformRegisters, "was overwritten by a probe");
    state.unsaved.set();
    state.predicate_backup = kZeroRegister;
    if (is_removed(index)) state.clobbered.set(kStackPointer);
    // The compiler has made sure that these are ready for the access.
    if (node.displaced != nullptr) {
      for (RegisterSet& pending : state.pending_writes) pending &= ~node.displaced->usage.reads;
      state.warpgroup_operands &= ~node.displaced->usage.reads;
    }
    // It also overwrites a register only when that is safe.
    if (instruction.guard == kAlways && node.usage.kills.any()) {
      const RegisterSet kept = ~node.usage.kills;
      for (size_t scoreboard = 0; scoreboard <= kNoScoreboard; ++scoreboard) {
        state.pending_writes[scoreboard] &= kept;
        state.pending_reads[scoreboard] &= kept;
      }
      state.warpgroup_operands &= kept;
      state.clobbered &= kept;
    }
    if (node.usage.unit == ExecutionUnit::warpgroup_matrix)
      state.warpgroup_operands |= node.usage.reads & make_register_interval(2, kZeroRegister);
    const bool waits_for_all_groups =
        instruction.mnemonic == "WARPGROUP" && bits.get_bit(47) && bits.get_bits(72, 8) == 0;
    if (waits_for_all_groups) state.warpgroup_operands.reset();
    if (instruction.mnemonic == "USETMAXREG") state.register_limit = bits.get_bits(32, 10) - 2;
  }

  void check_inserted_operands(size_t index, const PathState& state) {
    const CodeNode& node = nodes_[index];
    const RegisterSet& writes = node.instruction.op == Op::call ? routine_writes_ : node.instruction.writes;
    if (writes.none() && !node.instruction.memory && node.instruction.guard == kAlways) return;
    RegisterSet pending_writes = state.warpgroup_operands, pending_reads;
    for (size_t scoreboard = 0; scoreboard <= kNoScoreboard; ++scoreboard) {
      pending_writes |= state.pending_writes[scoreboard];
      pending_reads |= state.pending_reads[scoreboard];
    }
    require_none(index, (node.usage.reads | writes) & pending_writes, "has a pending write");
    require_none(index, writes & pending_reads, "has a pending read");
    require_none(index, writes & kernel_uniform_registers_, "belongs to the kernel");
    require_none(index, (writes & kAllThreadRegisters) >> state.register_limit << state.register_limit,
                 "is above the warp's register count");
  }

  void track_saved_values(const CodeNode& node, PathState& state) {
    const Instruction& instruction = node.instruction;
    const InstructionBits bits(get_object_bytes(node.word), code_.sm);
    const bool is_spill = instruction.memory && instruction.memory->space == AddressSpace::local;
    const unsigned word_count = is_spill ? instruction.memory->width / 4 : 0;
    const RegisterSet predicates = RegisterSet(bits.get_bits(32, 7)) << kFirstPredicate;
    RegisterSet restored;
    if (instruction.mnemonic == "R2P" && bits.get_register(24) == state.predicate_backup) restored = predicates;
    for (unsigned word = 0; word < word_count; ++word) {
      const bool is_store = instruction.memory->access == AccessType::write;
      const Register reg = bits.get_register(is_store ? 32 : 16) + word;
      // One stack slot must always hold the same register.
      const int32_t slot = instruction.memory->offset + 4 * word;
      if (is_store && slot < 0 && spill_slots_.try_emplace(slot, reg).first->second == reg) {
        state.unsaved[reg] = state.clobbered[reg];
      } else if (is_store) {
        add_hazard(&node - nodes_.data(), "overwrites a stack slot");
      } else if (spill_slots_.contains(slot) && spill_slots_[slot] == reg) {
        restored.set(reg);
      }
    }
    const RegisterSet& writes = instruction.op == Op::call ? routine_clobbers_ : instruction.writes;
    state.clobbered = (state.clobbered | writes) & ~(restored & ~state.unsaved);
    if (writes[state.predicate_backup]) state.predicate_backup = kZeroRegister;
    if (instruction.mnemonic == "P2R") {
      state.unsaved = (state.unsaved | kAllPredicates) & ~(predicates & ~state.clobbered);
      state.predicate_backup = instruction.destination;
    }
  }

  const SectionCode code_;
  const size_t original_size_ = code_.original.size() / kInstructionSize;
  std::vector<CodeNode> nodes_ = std::vector<CodeNode>(code_.rewritten.size() / kInstructionSize);
  std::vector<bool> is_reached_ = std::vector<bool>(nodes_.size());
  std::set<size_t> routine_entries_;
  RegisterSet routine_writes_, routine_clobbers_, kernel_uniform_registers_;
  std::map<int32_t, Register> spill_slots_;
  std::map<size_t, std::string> hazards_;
};

uint32_t find_register_count(const Cubin& cubin, const Function& kernel) {
  for (const Attribute& entry : parse_attributes(cubin.find_section(".nv.info").value_or(Section()).bytes)) {
    if (entry.id == attribute::kRegisterCount && read_value<uint32_t>(entry.value) == kernel.symbol)
      return read_value<uint32_t>(entry.value, 4);
  }
  return cubin.get_section(kernel.section).header.sh_info >> 24;
}

std::vector<uint32_t> list_branch_table_targets(Bytes info_section) {
  std::vector<uint32_t> targets;
  for (const auto& [id, value, format] : parse_attributes(info_section)) {
    for (size_t offset = 0; id == attribute::kIndirectBranchTargets && offset < value.size();) {
      const size_t end = offset + 12 + 4 * size_t{read_value<uint32_t>(value, offset + 8)};
      for (offset += 12; offset < end; offset += 4)
        targets.push_back(read_value<uint32_t>(value, offset) / kInstructionSize);
    }
  }
  return targets;
}

}  // namespace

std::vector<std::string> find_hazards(const Cubin& original, const Function& kernel, const Cubin& rewritten) {
  const std::vector<Function> functions = rewritten.list_functions();
  const auto copy = std::ranges::find(functions, kernel.name, &Function::name);
  if (copy == functions.end()) return {std::format("kernel {} is missing", kernel.name)};
  std::vector<std::string> hazards;
  auto info_sections = rewritten.get_info_sections();
  for (uint32_t index = 1; index < rewritten.get_section_count(); ++index) {
    const Section section = rewritten.get_section(index);
    if ((section.header.sh_flags & SHF_EXECINSTR) == 0) continue;
    const std::string_view name = rewritten.get_section_name(section);
    const bool is_callee = index != copy->section;
    const Section source = is_callee ? original.find_section(name).value() : original.get_section(kernel.section);
    SectionChecker({original.get_sm(), name, source.bytes, section.bytes,
                    list_branch_table_targets(info_sections[index].bytes), find_register_count(original, kernel),
                    find_register_count(rewritten, *copy), is_callee})
        .append_hazards(hazards);
  }
  return hazards;
}

std::vector<std::string> find_exit_barrier_hazards(const Cubin& original, const Cubin& rewritten) {
  const InstructionWord nop = set_scheduling(encode_nop(), {});
  std::vector<std::string> hazards;
  auto info_sections = rewritten.get_info_sections();
  for (const Function& kernel : original.list_functions()) {
    Bytes source = original.get_section(kernel.section).bytes;
    const Bytes code = rewritten.get_section(kernel.section).bytes;
    if (!kernel.is_kernel || std::ranges::equal(source, code)) continue;
    // What replaces the padding counts as inserted.
    while (read_value<InstructionWord>(source, source.size() - kInstructionSize) == nop)
      source = source.first(source.size() - kInstructionSize);
    const uint32_t register_count = find_register_count(original, kernel);
    SectionChecker({original.get_sm(), kernel.name, source, code,
                    list_branch_table_targets(info_sections[kernel.section].bytes), register_count, register_count,
                    false})
        .append_hazards(hazards);
  }
  return hazards;
}

}  // namespace cuwarden::code
