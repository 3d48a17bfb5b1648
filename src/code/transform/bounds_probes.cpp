#include "code/transform/bounds_probes.h"

#include <bit>
#include <utility>

namespace cuwarden::code {
namespace {

unsigned count_temporaries(const MemoryOperand& memory) {
  return !is_global(memory) ? 1 : has_plain_base(memory) ? 0 : 2;
}

std::array<Operand, 4> get_quad_operands(Register first) {
  return {make_register(first), make_register(first + 1), make_register(first + 2), make_register(first + 3)};
}

// Groups that have a range are compared first, and the rest always call the routine.
class BoundsProbe {
 public:
  BoundsProbe(const CodeEditor& editor, size_t index, std::span<const AccessGroup> groups,
              const ProbeResources& resources, Label routine, int sm)
      : emitter_(editor, index, resources), resources_(resources), routine_(std::move(routine)), sm_(sm) {
    for (const AccessGroup& group : groups)
      (group.range_index || group.cache_index ? compared_ : called_).push_back(&group);
    if (compared_.empty() || !allocate_scratch()) {
      called_.insert(called_.end(), compared_.begin(), compared_.end());
      compared_.clear();
    }
  }

  size_t count_called_sites() const {
    size_t count = 0;
    for (const AccessGroup* group : called_) count += group->accesses.size();
    return count;
  }

  void operator()(Assembler& trampoline, Assembler& cold_code) const {
    const auto emit_calls = [&](Assembler& assembler) { emit_routine_calls(assembler, compared_); };
    const auto emit_failure = [&](Assembler& assembler) {
      // A pointer may be a parameter on one path and loaded on another.
      const auto has_both = [](const AccessGroup* group) { return group->range_index && group->cache_index; };
      if (std::ranges::none_of(compared_, has_both)) return emit_calls(assembler);
      emitter_.emit_skipping_test(assembler, [&](Assembler& code) { emit_comparisons(code, true); }, emit_calls);
    };
    if (!compared_.empty())
      emitter_.emit_branching_test(
          trampoline, cold_code, [&](Assembler& code) { emit_comparisons(code, false); }, emit_failure);
    if (!called_.empty()) emit_routine_calls(trampoline, called_);
  }

 private:
  bool allocate_scratch() {
    unsigned predicate_count = 1;  // the result, and one for lower halves
    RegisterSet guards;
    for (const AccessGroup* group : compared_) {
      const PlannedAccess& access = group->accesses.front();
      first_constant_ = std::max(first_constant_, count_temporaries(access.memory));
      if (is_global(access.memory)) predicate_count = 2;
      guards.set(get_comparison_guard(access).reg);
    }
    const unsigned temporary_count = first_constant_ + (has_constants_in_registers() ? 2 * predicate_count : 0);
    while (temporaries_.size() < temporary_count) {
      const auto reg = emitter_.allocate_registers(1);
      if (!reg) return false;
      temporaries_.push_back(*reg);
    }
    return emitter_.allocate_predicates(predicate_count, guards);
  }

  // With two conditions, ignoring one costs only a needless call.
  static Operand get_comparison_guard(const PlannedAccess& access) {
    return access.memory.enabled != kAlways ? access.memory.enabled : access.guard;
  }

  bool has_constants_in_registers() const { return sm_ >= 100 && resources_.uniform_quad == kZeroRegister; }

  // Returns operands for the aligned 16 bytes of the constant bank that contain `offset`. Only the words in `word_mask`
  // are valid.
  std::array<Operand, 4> load_constants(Assembler& assembler, uint32_t offset, unsigned word_mask) const {
    offset -= offset % 16;
    if (sm_ < 100)
      return {make_constant(offset), make_constant(offset + 4), make_constant(offset + 8), make_constant(offset + 12)};
    if (has_constants_in_registers()) {
      std::array<Operand, 4> words;
      for (unsigned word = 0, temporary = first_constant_; word < 4; ++word) {
        if ((word_mask >> word & 1) == 0) continue;
        words[word] = make_register(temporaries_[temporary++]);
        assembler.emit_instruction(encode_constant_load(words[word].reg, 4, offset + 4 * word));
      }
      return words;
    }
    assembler.emit_instruction(encode_constant_load(resources_.uniform_quad, 16, offset));
    return get_quad_operands(resources_.uniform_quad);
  }

  void emit_comparisons(Assembler& assembler, bool prefers_caches) const {
    const Register failed = emitter_.get_predicate(0);
    Operand has_failed = kNever;
    if (get_comparison_guard(compared_.front()->accesses.front()) != kAlways) {
      emitter_.emit_predicate_reset(assembler);
      has_failed = make_register(failed);
    }
    for (const AccessGroup* group : compared_) {
      const PlannedAccess& access = group->accesses.front();
      const uint32_t range_offset = resources_.ranges_offset + group->range_index.value_or(0) * sizeof(Bounds);
      if (!is_global(access.memory)) {
        emit_window_comparison(assembler, access, range_offset, has_failed);
      } else if (group->cache_index && (prefers_caches || !group->range_index)) {
        emit_global_comparison(assembler, access, get_quad_operands(resources_.cache_quads[*group->cache_index]),
                               has_failed);
      } else {
        emit_global_comparison(assembler, access, load_constants(assembler, range_offset, 0b1111), has_failed);
      }
      has_failed = make_register(failed);
    }
  }

  void emit_global_comparison(Assembler& assembler, const PlannedAccess& access, const std::array<Operand, 4>& range,
                              Operand has_failed) const {
    const MemoryOperand& memory = access.memory;
    const Register failed = emitter_.get_predicate(0), low_result = emitter_.get_predicate(1);
    Register low = memory.base, high = memory.wide && memory.base != kZeroRegister ? memory.base + 1 : kZeroRegister;
    if (memory.uniform != kZeroRegister) {
      assembler.emit_instruction(encode_add(temporaries_[0], low, make_register(memory.uniform), low_result));
      assembler.emit_instruction(
          encode_add_with_carry(temporaries_[1], high, make_register(memory.uniform + 1), low_result));
      low = temporaries_[0], high = temporaries_[1];
    }
    for (const auto& [comparison, word] : {std::pair(Comparison::less, 0), std::pair(Comparison::greater, 2)}) {
      assembler.emit_instruction(encode_compare(low_result, low, comparison, range[word]));
      assembler.emit_instruction(
          encode_compare(failed, high, comparison, range[word + 1], Combination::logical_or, has_failed, low_result),
          get_comparison_guard(access));
      has_failed = make_register(failed);
    }
  }

  void emit_window_comparison(Assembler& assembler, const PlannedAccess& access, uint32_t range_offset,
                              Operand has_failed) const {
    const MemoryOperand& memory = access.memory;
    const Register sum = temporaries_[0];
    Register base = memory.base;
    unsigned shift = std::countr_zero(memory.scale);
    if (memory.uniform != kZeroRegister) {
      assembler.emit_instruction(
          encode_shift_add(sum, std::exchange(base, sum), std::exchange(shift, 0), make_register(memory.uniform)));
    }
    if (memory.space == AddressSpace::local) {
      const uint32_t top_offset = get_stack_top_offset(sm_);
      const unsigned word = top_offset % 16 / 4;
      const Operand top = load_constants(assembler, top_offset, 1 << word)[word];
      assembler.emit_instruction(encode_add(sum, std::exchange(base, sum), negate_operand(top)));
      assembler.emit_instruction(encode_add(sum, sum, make_immediate(resources_.stack_size)));
    }
    const std::array<Operand, 4> range = load_constants(assembler, range_offset, 0b0101);
    assembler.emit_instruction(encode_shift_add(sum, base, shift + 8, range[0]));
    assembler.emit_instruction(encode_compare(emitter_.get_predicate(0), sum, Comparison::greater, range[2],
                                              Combination::logical_or, has_failed),
                               get_comparison_guard(access));
  }

  void emit_routine_calls(Assembler& assembler, std::span<const AccessGroup* const> groups) const {
    const Register address = resources_.routine.get_address();
    emitter_.emit_call_scope(assembler, [&](Assembler&) {
      for (const AccessGroup* group : groups) {
        for (const PlannedAccess& access : group->accesses) {
          emitter_.emit_address(assembler, access.memory);
          if (!is_global(access.memory))
            assembler.emit_instruction(
                encode_logic(address, address, LogicTable::bitwise_and, make_immediate(kWindowMask)));
          emitter_.emit_call(assembler, routine_, access, access.source);
        }
        if (group->cache_index) emit_cache_update(assembler, *group->cache_index);
      }
    });
  }

  // Narrows the routine's range by the accesses' offsets, as compute_group_bounds() does.
  void emit_cache_update(Assembler& assembler, uint32_t cache_index) const {
    const RoutineRegisters& registers = resources_.routine;
    const GroupRange& range = resources_.cache_ranges[cache_index];
    for (const auto& [pair, offset] :
         {std::pair(registers.get_value(), range.first_offset), std::pair(registers.get_pointer(), range.end_offset)}) {
      assembler.emit_instruction(encode_move(registers.get_step(), make_immediate(-int64_t{offset})));
      assembler.emit_instruction(encode_wide_add(pair, registers.get_step(), true, pair));
    }
    for (unsigned word = 0; word < 4; ++word)
      assembler.emit_instruction(
          encode_lane_to_uniform(resources_.cache_quads[cache_index] + word, registers.get_value() + word, sm_));
  }

  ProbeEmitter emitter_;
  const ProbeResources& resources_;
  Label routine_;
  int sm_;
  std::vector<const AccessGroup*> compared_, called_;
  std::vector<Register> temporaries_;
  unsigned first_constant_ = 0;  // the index of the temporaries that load_constants() uses
};

}  // namespace

void insert_cache_reset(CodeEditor& editor, size_t index, const ProbeResources& resources) {
  editor.insert_probe(index, [&resources](Assembler& trampoline, Assembler&) {
    for (const Register quad : resources.cache_quads)
      trampoline.emit_instruction(encode_uniform_move(quad + 1, kMaxValidAddress >> 32));
  });
}

size_t insert_bounds_probes(CodeEditor& editor, const ProbePlan& plan, const ProbeResources& resources,
                            RoutineEntries& entries) {
  size_t called_site_count = 0;
  for (const auto& [index, groups] : plan.bounds) {
    BoundsProbe probe(editor, index, groups, resources, request_entry(entries.bounds), editor.get_cold_code().get_sm());
    called_site_count += probe.count_called_sites();
    editor.insert_probe(index, std::move(probe));
  }
  return called_site_count;
}

}  // namespace cuwarden::code
