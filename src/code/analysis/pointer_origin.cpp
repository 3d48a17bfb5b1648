#include "code/analysis/pointer_origin.h"

#include <utility>

#include "code/sass/encoder.h"

namespace cuwarden::code {
namespace {

// Up to three sources, each as its kind plus 1 in the two highest bits and its offset in words. 0 marks an unused
// entry. A 64-bit source is followed through its upper half only: little else is added to that, and no alignment mask
// is applied to it.
class SourceSet {
 public:
  static constexpr uint32_t kMaxOffset = 1 << 16;

  SourceSet() = default;
  explicit SourceSet(PointerSource source)
      : entries_{static_cast<uint16_t>((std::to_underlying(source.kind) + 1) << 14 | source.offset / 4)} {}

  bool operator==(const SourceSet&) const = default;
  bool empty() const { return entries_[0] == 0; }

  // Returns false if a source did not fit.
  bool insert_sources(const SourceSet& other) {
    bool is_complete = true;
    for (const uint16_t entry : other.entries_) {
      if (entry == 0 || std::ranges::contains(entries_, entry)) continue;
      const auto unused = std::ranges::find(entries_, 0);
      is_complete &= unused != entries_.end();
      if (unused != entries_.end()) *unused = entry;
    }
    return is_complete;
  }

  void intersect_with(const SourceSet& other) {
    std::ranges::fill(
        std::ranges::remove_if(entries_, [&](uint16_t entry) { return !std::ranges::contains(other.entries_, entry); }),
        0);
  }

  std::vector<PointerSource> list_sources() const {
    std::vector<PointerSource> sources;
    for (const uint16_t entry : entries_) {
      if (entry != 0) sources.push_back({static_cast<PointerSource::Kind>((entry >> 14) - 1), (entry & 0x3fffU) * 4});
    }
    std::ranges::sort(sources);
    return sources;
  }

 private:
  std::array<uint16_t, 3> entries_{};
};

// What was added into a register.
struct AddressTerms {
  SourceSet certain, possible;
  bool has_loaded_term = false;
  bool has_difference = false;
  bool is_block_rank = false;  // in the cluster
  uint16_t load_id = 0;
  uint16_t largest_constant = 0;
  std::optional<uint32_t> number;  // its whole value: a debug build indexes the parameters with a register

  static AddressTerms from_source(PointerSource source) { return {SourceSet(source), SourceSet(source)}; }

  bool operator==(const AddressTerms&) const = default;

  uint16_t get_largest_constant() const {
    return std::max<int32_t>(largest_constant, std::min<int32_t>(static_cast<int32_t>(number.value_or(0)), UINT16_MAX));
  }

  friend AddressTerms operator+(AddressTerms sum, const AddressTerms& other) {
    sum.largest_constant = std::max(sum.get_largest_constant(), other.get_largest_constant());
    sum.has_difference |= !sum.certain.insert_sources(other.certain) || other.has_difference;
    sum.possible.insert_sources(other.possible);
    sum.has_loaded_term |= other.has_loaded_term;
    sum.load_id = std::max(sum.load_id, other.load_id);
    sum.is_block_rank = false;
    sum.number = sum.number && other.number ? std::optional(*sum.number + *other.number) : std::nullopt;
    return sum;
  }

  // The register holds one value or the other. Returns true if that changes the terms.
  bool meet_with(const AddressTerms& other) {
    if (*this == other) return false;
    const AddressTerms previous = *this;
    certain.intersect_with(other.certain);
    possible.insert_sources(other.possible);
    has_loaded_term |= other.has_loaded_term;
    has_difference |= other.has_difference;
    load_id = std::max(load_id, other.load_id);
    is_block_rank &= other.is_block_rank;
    largest_constant = std::max(largest_constant, other.largest_constant);
    if (number != other.number) {
      largest_constant = std::max(get_largest_constant(), other.get_largest_constant());
      number.reset();
    }
    return *this != previous;
  }
};

constexpr size_t kTrackedRegisterCount = kFirstUniformRegister + 80;
using RegisterTerms = std::array<AddressTerms, kTrackedRegisterCount>;

// Applies the instructions of one basic block to the terms of each register.
class BlockEvaluator {
 public:
  BlockEvaluator(RegisterTerms& terms, std::set<uint32_t>& shared_array_offsets)
      : terms_(terms), shared_array_offsets_(shared_array_offsets) {}

  PointerOrigin get_origin(const Instruction& instruction, const MemoryOperand& memory) {
    guard_ = instruction.guard;
    AddressTerms sum;
    if (memory.space <= AddressSpace::global) {
      sum = get_terms(memory.uniform, 1) + get_terms(memory.wide ? memory.base : kZeroRegister, 1);
    } else {
      sum = get_terms(memory.uniform) + get_terms(memory.scale == 1 ? memory.base : kZeroRegister);
    }
    return {
        sum.certain.list_sources(), sum.possible.list_sources(), sum.has_loaded_term, sum.has_difference, sum.load_id,
        sum.largest_constant};
  }

  void apply_instruction(const Instruction& instruction, size_t index) {
    index_ = index;
    const size_t first = instruction.destination;
    size_t count = 0;
    while (count < Results().size() && first + count < kTrackedRegisterCount && instruction.writes[first + count])
      ++count;
    // An unguarded instruction passes on what is known of its source under a guard.
    const auto source = std::ranges::find_if(guarded_, [&](const GuardedTerms& entry) {
      return instruction.guard == kAlways &&
             std::ranges::contains(std::array{instruction.a.reg, instruction.b.reg, instruction.c.reg}, entry.reg);
    });
    const Operand source_guard = source != guarded_.end() ? source->guard : kAlways;
    const Results guarded_results =
        source_guard != kAlways ? compute_results(instruction, source_guard, count) : Results();
    const Results results = compute_results(instruction, instruction.guard, count);
    for (size_t word = 0; word < count; ++word) {
      assign_register(first + word, results[word]);
      if (source_guard != kAlways)
        guarded_.push_back({static_cast<Register>(first + word), source_guard, guarded_results[word]});
    }

    RegisterSet others = instruction.writes;
    for (size_t word = 0; word < count; ++word) others.reset(first + word);
    if (others.any()) clobber_registers(others);
  }

  void clobber_registers(const RegisterSet& registers) {
    std::erase_if(guarded_,
                  [&](const GuardedTerms& entry) { return registers[entry.guard.reg] || registers[entry.reg]; });
    if ((registers << (kRegisterCount - kTrackedRegisterCount)).none()) return;
    for (size_t reg = 0; reg < kTrackedRegisterCount; ++reg) {
      if (registers[reg]) terms_[reg] = {.has_loaded_term = true};
    }
  }

 private:
  // What a register holds where `guard` is true. Compilers often put one guard on an address and on its use.
  struct GuardedTerms {
    Register reg;
    Operand guard;
    AddressTerms terms;
  };

  using Results = std::array<AddressTerms, 4>;

  Results compute_results(const Instruction& instruction, Operand guard, size_t count) {
    guard_ = guard;
    Results results;
    for (size_t word = 0; word < count; ++word) results[word] = compute_result(instruction, word);
    return results;
  }

  const AddressTerms* find_guarded_terms(Register reg, Operand guard) const {
    const auto found = std::ranges::find_if(
        guarded_, [&](const GuardedTerms& entry) { return entry.reg == reg && entry.guard == guard; });
    return found != guarded_.end() ? &found->terms : nullptr;
  }

  void assign_register(Register reg, const AddressTerms& result) {
    if (guard_ == kAlways) {
      terms_[reg] = result;
      std::erase_if(guarded_, [&](const GuardedTerms& entry) { return entry.reg == reg; });
      return;
    }
    const AddressTerms* known = find_guarded_terms(reg, negate_operand(guard_));
    const AddressTerms otherwise = known != nullptr ? *known : terms_[reg];
    terms_[reg] = otherwise;
    terms_[reg].meet_with(result);
    std::erase_if(guarded_, [&](const GuardedTerms& entry) { return entry.reg == reg; });
    guarded_.push_back({reg, guard_, result});
    guarded_.push_back({reg, negate_operand(guard_), otherwise});
  }

  AddressTerms get_terms(Register reg, unsigned word = 0) const {
    if (reg == kZeroRegister) return {.number = 0};
    if (reg + word >= kTrackedRegisterCount) return {};
    const AddressTerms* guarded = guard_ != kAlways ? find_guarded_terms(reg + word, guard_) : nullptr;
    return guarded != nullptr ? *guarded : terms_[reg + word];
  }

  static AddressTerms get_constant_terms(unsigned bank, int64_t offset) {
    if (bank != 0 && bank != 4) return {.has_loaded_term = true};
    if (offset % 8 != 4 || offset < 0 || offset >= SourceSet::kMaxOffset) return {};
    using enum PointerSource::Kind;
    return AddressTerms::from_source({bank == 0 ? parameter : variable, static_cast<uint32_t>(offset - 4)});
  }

  AddressTerms get_terms(const Operand& operand, unsigned word) const {
    const AddressTerms terms =
        operand.kind == Operand::Kind::immediate ? AddressTerms{.number = operand.value >> (32 * (word % 2))}
        : operand.kind == Operand::Kind::reg     ? get_terms(operand.reg, word)
                                                 : get_constant_terms(operand.bank, operand.value + 4 * word);
    if (!operand.negated) return terms;
    return {.has_difference = !terms.possible.empty() || terms.has_loaded_term || terms.has_difference};
  }

  // A shared address has the block's rank in its highest byte, which the compiler adds to each array's offset. An
  // offset of 0 is that of the whole window, to which the code then adds absolute offsets.
  AddressTerms compute_shift_add(const Instruction& instruction, unsigned word) {
    const AddressTerms addend = get_terms(instruction.b, word);
    if (instruction.amount != 24 || !get_terms(instruction.a, 0).is_block_rank || !addend.number ||
        *addend.number == 0 || *addend.number % 4 != 0 || *addend.number >= SourceSet::kMaxOffset) {
      return AddressTerms() + addend;
    }
    shared_array_offsets_.insert(*addend.number);
    return AddressTerms::from_source({PointerSource::Kind::shared_array, *addend.number});
  }

  AddressTerms compute_result(const Instruction& instruction, unsigned word) {
    const auto get_source = [&](const Operand& operand) { return get_terms(operand, word); };
    switch (instruction.op) {
      case Op::move: return get_source(instruction.b);
      case Op::special:
        return {.is_block_rank = instruction.b.value == std::to_underlying(SpecialRegister::cluster_block)};
      case Op::shift_add: return compute_shift_add(instruction, word);
      case Op::add: {
        const AddressTerms sum = get_source(instruction.a) + get_source(instruction.b) + get_source(instruction.c);
        return instruction.extended || word > 0 ? AddressTerms() + sum : sum;
      }
      case Op::select: {
        AddressTerms either = get_source(instruction.a);
        either.meet_with(get_source(instruction.b));
        return either;
      }
      case Op::multiply_add: {
        if (instruction.high) return {};
        const bool is_sum = !instruction.wide && instruction.b == make_immediate(1);
        const bool is_move = instruction.a.reg == kZeroRegister && !instruction.extended;
        return is_move
                   ? get_source(instruction.c)
                   : (is_sum ? get_source(instruction.a) : AddressTerms()) + get_source(instruction.c) + AddressTerms();
      }
      case Op::memory: {
        const MemoryOperand& memory = *instruction.memory;
        const auto index = (get_terms(memory.base) + get_terms(memory.uniform)).number;
        if (memory.space != AddressSpace::constant || !index) break;
        return memory.width >= 4 ? get_constant_terms(memory.bank, int64_t{memory.offset} + *index + 4 * word)
                                 : AddressTerms();
      }
      case Op::other: break;
      default: return {};
    }
    return {.has_loaded_term = true, .load_id = static_cast<uint16_t>(4 * index_ + word)};
  }

  RegisterTerms& terms_;
  std::set<uint32_t>& shared_array_offsets_;
  std::vector<GuardedTerms> guarded_;
  Operand guard_ = kAlways;
  size_t index_ = 0;
};

// A call leads into its subroutine, and also past it, with the subroutine's writes applied. Following the returns would
// mix the pointers of all callers.
class OriginSolver {
 public:
  explicit OriginSolver(const ControlFlowGraph& graph) : graph_(graph) {}

  PointerOrigins solve_origins() {
    if (graph_.size() != 0) propagate_terms(0, {});
    while (!pending_.empty()) evaluate_block(pending_.extract(pending_.begin()).value());
    for (const auto& [index, offsets] : shared_array_offsets_)
      origins_.shared_array_offsets.insert(offsets.begin(), offsets.end());
    return std::move(origins_);
  }

 private:
  struct Subroutine {
    RegisterSet writes = RegisterSet().set();  // these values stand while it is being summarized, for recursion
    bool can_return = true;                    // compilers also use a call as a far branch
  };

  const Subroutine& summarize_subroutine(size_t entry) {
    const auto [position, is_new] = subroutines_.try_emplace(entry);
    if (!is_new || subroutines_.size() > kMaxSubroutineCount) return position->second;
    Subroutine summary{{}, false};
    std::vector<bool> is_visited(graph_.size());
    for (std::vector<size_t> stack = {entry}; !stack.empty();) {
      const size_t index = stack.back();
      stack.pop_back();
      if (index >= graph_.size() || is_visited[index]) continue;
      is_visited[index] = true;
      summary.writes |= graph_[index].writes;
      summary.can_return |= graph_[index].op == Op::ret;
      const auto callee = graph_[index].op == Op::call ? graph_.find_target(index) : std::nullopt;
      if (callee) summary.writes |= summarize_subroutine(*callee).writes;
      if (callee || graph_[index].op == Op::ret) {
        if (callee || graph_[index].guard != kAlways || graph_[index].p != kAlways) stack.push_back(index + 1);
      } else {
        stack.insert(stack.end(), graph_.get_successors(index).begin(), graph_.get_successors(index).end());
      }
    }
    return position->second = summary;
  }

  void propagate_terms(size_t index, const RegisterTerms& terms) {
    if (index >= graph_.size()) return;
    const auto [start, is_new] = starts_.try_emplace(index, terms);
    bool is_changed = is_new;
    for (size_t reg = 0; reg < terms.size() && !is_new; ++reg) is_changed |= start->second[reg].meet_with(terms[reg]);
    if (is_changed) pending_.insert(index);
  }

  void evaluate_block(size_t index) {
    RegisterTerms terms = starts_[index];
    BlockEvaluator evaluator(terms, shared_array_offsets_[index] = {});
    for (;; ++index) {
      const Instruction& instruction = graph_[index];
      if (instruction.memory && instruction.memory->space != AddressSpace::constant)
        origins_.of_access[index] = evaluator.get_origin(instruction, *instruction.memory);
      if (instruction.copy_target)
        origins_.of_copy_target[index] = evaluator.get_origin(instruction, *instruction.copy_target);
      evaluator.apply_instruction(instruction, index);
      if (!graph_.has_single_fallthrough(index) || instruction.op == Op::call || instruction.op == Op::ret) break;
    }
    const Instruction& last = graph_[index];
    const bool is_conditional = last.guard != kAlways || last.p != kAlways;
    if (last.op == Op::ret) {
      if (is_conditional) propagate_terms(index + 1, terms);
      return;
    }
    for (const uint32_t successor : graph_.get_successors(index)) propagate_terms(successor, terms);
    const auto callee = last.op == Op::call ? graph_.find_target(index) : std::nullopt;
    if (!callee || !summarize_subroutine(*callee).can_return) return;
    evaluator.clobber_registers(summarize_subroutine(*callee).writes);
    propagate_terms(index + 1, terms);
  }

  static constexpr size_t kMaxSubroutineCount = 1000;  // bounds the recursion

  const ControlFlowGraph& graph_;
  std::map<size_t, RegisterTerms> starts_;
  std::set<size_t> pending_;
  std::map<size_t, Subroutine> subroutines_;
  std::map<size_t, std::set<uint32_t>> shared_array_offsets_;  // by block
  PointerOrigins origins_;
};

}  // namespace

PointerOrigins find_pointer_origins(const ControlFlowGraph& graph) { return OriginSolver(graph).solve_origins(); }

}  // namespace cuwarden::code
