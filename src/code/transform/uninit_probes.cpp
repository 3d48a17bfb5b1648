#include "code/transform/uninit_probes.h"

#include <bit>
#include <utility>

#include "core/fill_pattern.h"

namespace cuwarden::code {
namespace {

// As a signed integer, the lowest quiet NaN of FP64's upper half. FP32's, and a pair whose upper half is a 16-bit NaN,
// are above it. The fill pattern is below it.
constexpr uint32_t kMinComputedNan = 0x7ff80000;
static_assert(kUninitializedWord < kMinComputedNan);

Operand get_condition(const MemoryOperand& memory, Operand guard) {
  return memory.enabled != kAlways ? memory.enabled : guard;
}

// One load of a probe.
struct ProbeLoad {
  const PatternCheck* check;
  unsigned first_word, word_count;
  Register destination = kZeroRegister;
};

// Loads that are in flight together, and one test of their results.
class PatternProbe {
 public:
  PatternProbe(const ProbeEmitter& emitter, RoutineEntries& entries) : emitter_(emitter), entries_(&entries) {}

  bool empty() const { return loads_.empty(); }

  // Returns false if there are not enough registers.
  bool add_load(ProbeLoad load) {
    const MemoryOperand& memory = load.check->access.memory;
    const auto destination =
        emitter_.allocate_registers(std::max(load.word_count, is_global(memory) && !has_plain_base(memory) ? 2U : 1U));
    if (!destination) return false;
    load.destination = *destination;
    loads_.push_back(load);
    request_entry(is_global(memory) ? entries_->global_pattern : entries_->shared_pattern);
    return true;
  }

  void operator()(Assembler& trampoline, Assembler& cold_code) const {
    const auto emit_test = [&](Assembler& assembler) {
      for (const ProbeLoad& load : loads_) emit_load(assembler, load);
      emitter_.emit_predicate_reset(assembler);
      for (const ProbeLoad& load : loads_) emit_comparisons(assembler, load);
    };
    const auto emit_calls = [&](Assembler& assembler) {
      const PatternCheck* previous = nullptr;
      for (const ProbeLoad& load : loads_) {
        const auto& [access, word_mask, needs_neighbor] = *load.check;
        if (std::exchange(previous, load.check) == load.check) continue;
        emitter_.emit_address(assembler, access.memory);
        emitter_.emit_call(assembler, *(is_global(access.memory) ? entries_->global_pattern : entries_->shared_pattern),
                           access, word_mask | (needs_neighbor ? 0 : kAllWords << 4));
      }
    };
    emitter_.emit_branching_test(trampoline, cold_code, emit_test,
                                 [&](Assembler& assembler) { emitter_.emit_call_scope(assembler, emit_calls); });
  }

 private:
  static void emit_load(Assembler& assembler, const ProbeLoad& load) {
    const MemoryOperand& memory = load.check->access.memory;
    const int sm = assembler.get_sm();
    const Register base = has_plain_base(memory) ? memory.base : load.destination;
    if (!has_plain_base(memory)) emit_base_address(assembler, base, memory);
    const unsigned width = std::min<unsigned>(memory.width, 4 * load.word_count);
    const int32_t offset = memory.offset + 4 * static_cast<int32_t>(load.first_word);
    InstructionWord word =
        memory.space == AddressSpace::shared   ? encode_shared_load(load.destination, width, base, offset)
        : memory.space == AddressSpace::global ? encode_global_load(load.destination, width, base, offset, sm)
                                               : encode_generic_load(load.destination, width, base, offset, sm);
    if (memory.accumulates && is_global(memory)) word = make_load_coherent(word, sm);
    assembler.emit_instruction(word, get_condition(memory, load.check->access.guard));
  }

  void emit_comparisons(Assembler& assembler, const ProbeLoad& load) const {
    const PlannedAccess& access = load.check->access;
    const Register matched = emitter_.get_predicate(0);
    const Operand pattern = make_immediate(access.memory.width == 2 ? kUninitializedHalf : kUninitializedWord);
    for (unsigned word = 0; word < load.word_count; ++word) {
      if ((load.check->word_mask >> (load.first_word + word) & 1) == 0) continue;
      assembler.emit_instruction(encode_compare(matched, load.destination + word, Comparison::equal, pattern,
                                                Combination::logical_or, make_register(matched)),
                                 get_condition(access.memory, access.guard));
    }
  }

  ProbeEmitter emitter_;
  RoutineEntries* entries_;
  std::vector<ProbeLoad> loads_;
};

// Loads of at most `max_word_count` words, which cover the words to test.
std::vector<ProbeLoad> split_check(const PatternCheck& check, unsigned max_word_count) {
  const unsigned word_count =
      std::has_single_bit(check.word_mask) ? 1 : std::min(max_word_count, check.access.memory.width / 4U);
  std::vector<ProbeLoad> loads;
  for (unsigned word = 0; word < 4; word += word_count) {
    if (check.word_mask >> word & ((1 << word_count) - 1)) loads.push_back({&check, word, word_count});
  }
  return loads;
}

}  // namespace

// No register or predicate holds a value yet.
void insert_shared_fill(CodeEditor& editor, uint32_t begin, const ProbeResources& resources) {
  editor.insert_probe(0, [begin, &resources](Assembler& assembler, Assembler&) {
    constexpr Register kOffset = 2, kTemporary = 3, kPattern = 4, kRank = 8, kRoundOffset = 9, kEnd = 10, kStride = 11;
    constexpr Register kIsInRange = kFirstPredicate, kHasNextRound = kFirstPredicate + 1;
    const auto emit = [&](InstructionWord word) { assembler.emit_instruction(word); };
    const int sm = assembler.get_sm();
    emit(encode_special_load(kOffset, SpecialRegister::thread_x));
    for (const unsigned axis : {1, 2}) emit(encode_special_load(kPattern + axis + 1, SpecialRegister::thread_x, axis));
    emit(sm >= 90 ? encode_special_load(kRank, SpecialRegister::cluster_block)
                  : encode_move(kRank, make_register(kZeroRegister)));
    emit(encode_constant_load(kPattern, 8, resources.parameters_offset + offsetof(ProbeParameters, block_width)));
    emit(encode_constant_load(kEnd, 8, resources.parameters_offset + offsetof(ProbeParameters, shared_end)));
    for (const unsigned axis : {1, 2})
      emit(encode_multiply_add(kOffset, kPattern + axis + 1, make_register(kPattern + axis - 1), kOffset));
    emit(encode_shift_add(kOffset, kOffset, std::countr_zero(kFillWidth), make_immediate(begin)));
    emit(encode_move(kRoundOffset, make_immediate(begin)));
    for (unsigned word = 0; word < 4; ++word) emit(encode_move(kPattern + word, make_immediate(kUninitializedWord)));

    const Label next_round;
    assembler.bind_label(next_round);
    emit(encode_compare(kIsInRange, kOffset, Comparison::less, make_register(kEnd)));
    emit(encode_shift_add(kTemporary, kRank, std::bit_width(kWindowMask), make_register(kOffset)));
    for (const Register offset : {kOffset, kRoundOffset}) emit(encode_add(offset, offset, make_register(kStride)));
    emit(encode_compare(kHasNextRound, kRoundOffset, Comparison::less, make_register(kEnd)));
    assembler.emit_instruction(encode_shared_store(kTemporary, 0, kFillWidth, kPattern), make_register(kIsInRange));
    assembler.emit_transfer(encode_branch(), next_round, make_register(kHasNextRound));
    emit(encode_block_barrier(sm));
  });
}

size_t insert_pattern_probes(CodeEditor& editor, const ProbePlan& plan, const ProbeResources& resources,
                             RoutineEntries& entries) {
  size_t skipped_count = 0;
  for (const auto& [index, checks] : plan.patterns) {
    ProbeEmitter emitter(editor, index, resources);
    RegisterSet guards;
    for (const PatternCheck& check : checks) guards.set(get_condition(check.access.memory, check.access.guard).reg);
    if (!emitter.allocate_predicates(1, guards)) {
      skipped_count += checks.size();
      continue;
    }
    unsigned max_word_count = 4;
    while (max_word_count > 1 && !ProbeEmitter(emitter).allocate_registers(max_word_count)) max_word_count /= 2;
    PatternProbe probe(emitter, entries);
    for (const PatternCheck& check : checks) {
      for (const ProbeLoad& load : split_check(check, max_word_count)) {
        if (probe.add_load(load)) continue;
        if (!probe.empty()) editor.insert_probe(index, std::exchange(probe, PatternProbe(emitter, entries)));
        if (probe.add_load(load)) continue;
        ++skipped_count;
        break;
      }
    }
    if (!probe.empty()) editor.insert_probe(index, std::move(probe));
  }
  return skipped_count;
}

void insert_nan_probes(CodeEditor& editor, uint32_t site, bool has_double_arithmetic, const ProbeResources& resources,
                       RoutineEntries& entries) {
  const ControlFlowGraph& graph = editor.get_graph();
  for (size_t index = 0; index < graph.size(); ++index) {
    const auto& memory = graph[index].memory;
    const Operand guard = graph[index].guard;
    if (!memory || !is_global(*memory) || memory->data == kZeroRegister || memory->width < 2 || memory->width > 16 ||
        guard == kNever || guard.reg >= kFirstUniformPredicate)
      continue;
    ProbeEmitter emitter(editor, index, resources);
    const auto shifted = memory->width == 2 ? emitter.allocate_registers(1) : kZeroRegister;
    if (!shifted || !emitter.allocate_predicates(1, RegisterSet().set(guard.reg))) continue;
    const auto emit_test = [=, data = memory->data, width = memory->width](Assembler& assembler) {
      const Register is_nan = emitter.get_predicate(0);
      if (width == 2) assembler.emit_instruction(encode_shift_add(*shifted, data, 16, make_register(kZeroRegister)));
      emitter.emit_predicate_reset(assembler);
      // The lower half of a double can have any value.
      const unsigned stride = has_double_arithmetic && width >= 8 ? 2 : 1;
      for (unsigned word = stride - 1; word * 4 < width; word += stride) {
        assembler.emit_instruction(
            make_comparison_signed(encode_compare(is_nan, width == 2 ? *shifted : data + word,
                                                  Comparison::greater_equal, make_immediate(kMinComputedNan),
                                                  Combination::logical_or, make_register(is_nan))),
            guard);
      }
    };
    const auto emit_call = [=, &resources, entry = request_entry(entries.large_value)](Assembler& assembler) {
      assembler.emit_instruction(encode_move(resources.routine.get_address() + 1, make_immediate(1)));
      emitter.emit_call(assembler, entry, {.memory = {.width = 1}, .guard = kAlways, .site = site}, 0);
    };
    editor.insert_probe(index, [=](Assembler& trampoline, Assembler& cold_code) {
      emitter.emit_branching_test(trampoline, cold_code, emit_test,
                                  [&](Assembler& assembler) { emitter.emit_call_scope(assembler, emit_call); });
    });
  }
}

}  // namespace cuwarden::code
