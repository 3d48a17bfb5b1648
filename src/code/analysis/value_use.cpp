#include "code/analysis/value_use.h"

#include <bit>
#include <utility>

#include "code/sass/float_operands.h"
#include "code/sass/instruction_bits.h"
#include "code/sass/register_usage.h"
#include "core/one_of.h"

namespace cuwarden::code {
namespace {

// What certainly happens to a register's value: four facts of 16 bits. Bit 15 means that the fact holds in any case,
// and implies the others. Each of those means that it holds if one of the 14 guards is true now.
using Facts = uint64_t;
constexpr Facts kFactMask = 0xffff;
// Each constant also has the facts that it implies.
constexpr Facts kExchanged = kFactMask;                           // it is copied to where another thread can read it
constexpr Facts kExchangedResult = kExchanged | kFactMask << 16;  // an integer result of it is
constexpr Facts kStored = kExchanged | kFactMask << 32;           // it is copied to global memory
constexpr Facts kUsed = ~Facts{0};                                // see LoadUse::used_words
constexpr Facts kLowestBits = 0x0001000100010001;
constexpr unsigned kUnconditionalBit = 15;

constexpr size_t kSlotCount = 256 + 7;  // the thread's registers, and then its predicates

std::optional<size_t> find_slot(Register reg) {
  if (reg < kZeroRegister) return reg;
  return reg >= kFirstPredicate && reg < kTruePredicate ? std::optional(256 + reg - kFirstPredicate) : std::nullopt;
}

// The bits of each fact that hold wherever `guard` is true. None if it is a uniform predicate.
Facts get_guard_bits(Operand guard) {
  if (guard == kAlways) return ~Facts{0};
  return find_slot(guard.reg) ? kLowestBits << (2 * (guard.reg - kFirstPredicate) + guard.negated) : 0;
}

// Makes unconditional each fact that holds under `guard`.
Facts assume_guard(Facts facts, Operand guard) {
  const Facts bits = get_guard_bits(guard);
  return guard == kAlways || bits == 0 ? facts : facts | ((facts & bits) >> std::countr_zero(bits)) * kFactMask;
}

// The facts before an instruction, from those if its guard is true and if it is false.
Facts merge_outcomes(Facts if_true, Facts if_false, Operand guard) {
  if (guard == kAlways) return if_true;
  if_true = assume_guard(if_true, guard);
  if_false = assume_guard(if_false, negate_operand(guard));
  return (if_true & if_false) | (if_true & get_guard_bits(guard)) | (if_false & get_guard_bits(negate_operand(guard)));
}

struct UseState {
  std::array<Facts, kSlotCount> facts{};
  RegisterSet floats;

  bool operator==(const UseState&) const = default;
  Facts get_facts(Register reg) const {
    return find_slot(reg).transform([&](size_t slot) { return facts[slot]; }).value_or(0);
  }
};

// How one instruction passes on its sources.
struct DataFlow {
  enum class Kind : uint8_t { masked, copy, integer, floating };

  Kind kind = Kind::masked;  // whether a source matters is then unknown
  std::vector<Register> sources, results;
  std::vector<std::pair<Register, Facts>> sinks;
  Operand guard = kAlways;
  Register selector = kTruePredicate;
  std::vector<uint16_t> written_slots;
  RegisterSet float_sources;
};

std::vector<Register> list_operand_registers(const Instruction& instruction) {
  std::vector<Register> registers;
  for (const Operand& operand : {instruction.a, instruction.b, instruction.c}) {
    if (operand.kind == Operand::Kind::reg && operand.reg < kZeroRegister) registers.push_back(operand.reg);
  }
  return registers;
}

// The compiler also moves with additions and multiplications.
bool is_disguised_move(const Instruction& instruction) {
  const auto is_zero = [](const Operand& operand) {
    return operand.kind == Operand::Kind::reg && operand.reg == kZeroRegister;
  };
  if (instruction.extended) return false;
  if (instruction.op == Op::multiply_add)
    return is_zero(instruction.a) || (instruction.b == make_immediate(1) && is_zero(instruction.c));
  return instruction.op == Op::add && is_zero(instruction.a) + is_zero(instruction.b) + is_zero(instruction.c) == 2;
}

void add_memory_flow(DataFlow& flow, const Instruction& instruction, bool has_float_arithmetic) {
  const MemoryOperand& memory = *instruction.memory;
  if (memory.enabled != kAlways && instruction.guard != kAlways) return;
  if (memory.enabled != kAlways) flow.guard = memory.enabled;
  if (memory.lane_count == 32) flow.sinks.emplace_back(memory.base, kUsed);
  if (memory.data == kZeroRegister || memory.width > 16) return;
  const bool is_global = memory.space == AddressSpace::global;
  const Facts facts = memory.space == AddressSpace::local ? 0
                      : is_global                         ? (memory.accumulates ? kUsed : kStored)
                                                          : kExchanged;
  for (Register reg = memory.data; reg < memory.data + (memory.width + 3) / 4 && reg < kZeroRegister; ++reg) {
    flow.sinks.emplace_back(reg, facts);
    flow.float_sources[reg] = has_float_arithmetic && !is_global;
  }
}

DataFlow describe_flow(const Instruction& instruction, Bytes code, int sm, bool has_float_arithmetic) {
  using enum DataFlow::Kind;
  DataFlow flow{
      .sources = list_operand_registers(instruction), .results = {instruction.destination}, .guard = instruction.guard};
  for (size_t reg = instruction.writes._Find_first(); reg < kRegisterCount; reg = instruction.writes._Find_next(reg)) {
    if (const auto slot = find_slot(reg)) flow.written_slots.push_back(*slot);
  }
  if (const auto operands = decode_float_operands(code, sm, instruction)) {
    flow.kind = operands->combined_predicate == kAlways ? floating : masked;
    flow.sources.assign(operands->sources.begin(), operands->sources.end());
    if (operands->has_wide_result) flow.results.push_back(instruction.destination + 1);
    if (instruction.mnemonic.ends_with("SETP") || instruction.mnemonic == "HSETP2")
      flow.results = {instruction.predicate_results[0]};
    for (const Register source : flow.sources) flow.float_sources[source] = operands->has_float_sources;
  } else if (instruction.memory) {
    add_memory_flow(flow, instruction, has_float_arithmetic);
  } else if (is_one_of(instruction.mnemonic, {"HMMA", "DMMA", "HGMMA"})) {
    flow.float_sources = decode_register_usage(code, sm, instruction).reads & kThreadRegisters;
  } else if (is_one_of(instruction.mnemonic, {"FSEL", "SHFL"})) {
    const InstructionBits bits(code, sm);
    flow.sources = {bits.get_register(24)};
    if (instruction.mnemonic == "SHFL") {
      flow.sinks.emplace_back(flow.sources[0], kExchanged);
    } else {
      if (bits.get_form() == 1) flow.sources.push_back(bits.get_register(32));
      flow.selector = bits.get_predicate(87).reg;
    }
  } else if (instruction.op == Op::select) {
    flow.selector = instruction.p.reg;
  } else if (instruction.op == Op::compare) {
    flow.kind = instruction.p == kAlways ? integer : masked;
    flow.results = {instruction.predicate_results[0]};
  } else if (instruction.op == Op::move || is_disguised_move(instruction) ||
             (instruction.op == Op::shift && flow.sources.size() == 1)) {
    flow.kind = copy;
  } else if (std::ranges::contains(std::array{Op::add, Op::shift_add, Op::multiply_add, Op::absolute},
                                   instruction.op)) {
    flow.kind = integer;
  }
  return flow;
}

class UseSolver {
 public:
  UseSolver(const ControlFlowGraph& graph, std::span<const InstructionWord> code, int sm) : graph_(graph) {
    for (size_t index = 0; index < graph.size(); ++index) {
      const std::string_view name = graph[index].mnemonic;
      const auto operands = decode_float_operands(get_object_bytes(code[index]), sm, graph[index]);
      has_float_arithmetic_ |= (operands && operands->has_float_sources) || is_one_of(name, {"HMMA", "DMMA", "HGMMA"});
      uses_.has_double_arithmetic |= is_one_of(name, {"DADD", "DMUL", "DFMA", "DMMA"});
    }
    flows_.reserve(graph.size());
    for (size_t index = 0; index < graph.size(); ++index)
      flows_.push_back(describe_flow(graph[index], get_object_bytes(code[index]), sm, has_float_arithmetic_));
  }

  // Starts with every fact true, so that a value counts as used if a loop only delays its use.
  ValueUses solve_uses() {
    std::set<size_t, std::greater<>> pending;  // the last instructions of blocks
    for (size_t index = 0; index < graph_.size(); ++index) {
      if (is_block_end(index)) pending.insert(index);
    }
    while (!pending.empty()) {
      size_t index = pending.extract(pending.begin()).value();
      UseState state = merge_successors(index);
      for (apply_instruction(index, state); index > 0 && !is_block_end(index - 1);) apply_instruction(--index, state);
      const auto [start, is_new] = starts_.try_emplace(index, state);
      if (is_new || std::exchange(start->second, state) != state) {
        for (const uint32_t predecessor : graph_.get_predecessors(index)) pending.insert(predecessor);
      }
    }
    std::erase_if(uses_.of_load, [](const auto& entry) { return entry.second == LoadUse(); });
    return std::move(uses_);
  }

 private:
  bool is_exit(size_t index) const { return graph_[index].op >= Op::ret && graph_[index].op <= Op::trap; }
  bool is_block_end(size_t index) const { return !graph_.has_single_fallthrough(index) || is_exit(index); }

  const UseState& get_start(size_t index) const {
    static const UseState kUnvisited = [] {
      UseState state;
      state.facts.fill(~Facts{0});
      return state;
    }();
    const auto found = starts_.find(index);
    return found != starts_.end() ? found->second : kUnvisited;
  }

  UseState merge_successors(size_t index) const {
    const Instruction& last = graph_[index];
    const std::vector<uint32_t>& successors = graph_.get_successors(index);
    const bool may_leave = is_exit(index) || successors.empty();
    UseState taken = may_leave ? UseState() : get_start(SIZE_MAX);
    const bool has_plain_guard = (may_leave || last.op == Op::branch) && last.guard != kAlways && last.p == kAlways &&
                                 !last.may_fall_through && successors.size() == (may_leave ? 1 : 2);
    for (const uint32_t successor : successors) {
      const UseState& next = get_start(successor);
      taken.floats |= next.floats;
      if (has_plain_guard && successor == index + 1) continue;
      for (size_t slot = 0; slot < kSlotCount; ++slot) taken.facts[slot] &= next.facts[slot];
    }
    if (!has_plain_guard) return taken;
    const UseState& next = get_start(index + 1);
    for (size_t slot = 0; slot < kSlotCount; ++slot)
      taken.facts[slot] = merge_outcomes(taken.facts[slot], next.facts[slot], last.guard);
    if (const auto slot = find_slot(last.guard.reg)) taken.facts[*slot] |= kUsed;
    return taken;
  }

  void record_load(size_t index, const UseState& state) {
    const Instruction& instruction = graph_[index];
    const MemoryOperand& memory = *instruction.memory;
    const unsigned word_count = (memory.width + 3) / 4;
    LoadUse use;
    if (instruction.copy_target) use.float_words = has_float_arithmetic_ ? (1 << word_count) - 1 : 0;
    const Facts relevant = memory.space == AddressSpace::global ? ~kStored : ~(kStored | kExchangedResult);
    for (unsigned word = 0; word < word_count && instruction.destination + word < kZeroRegister; ++word) {
      const Facts facts = assume_guard(state.facts[instruction.destination + word], flows_[index].guard);
      use.used_words |= ((facts & relevant & kLowestBits << kUnconditionalBit) != 0) << word;
      use.float_words |= state.floats[instruction.destination + word] << word;
    }
    uses_.of_load[index] = use;
  }

  static Facts get_source_facts(DataFlow::Kind kind, Facts result) {
    const Facts used = (result >> 32 & kFactMask) * kLowestBits,
                exchanged = (result & kFactMask) * kLowestBits & kExchangedResult;
    using enum DataFlow::Kind;
    return kind == copy ? result : kind == integer ? used | exchanged : kind == floating ? used : 0;
  }

  // Turns the state after the instruction into that before it.
  void apply_instruction(size_t index, UseState& state) {
    const Instruction& instruction = graph_[index];
    const DataFlow& flow = flows_[index];
    if (instruction.memory && instruction.memory->access == AccessType::read && instruction.memory->width <= 16)
      record_load(index, state);
    for (const size_t slot : flow.written_slots) {
      if (slot < 256) continue;
      const Facts stale = kLowestBits * 3 << 2 * (slot - 256);
      for (Facts& facts : state.facts) facts &= ~stale | (facts >> kUnconditionalBit & kLowestBits) * kFactMask;
    }
    Facts result = 0;
    for (const Register reg : flow.results) result |= assume_guard(state.get_facts(reg), flow.guard);

    // The facts of each register that it touches, if it executes.
    executed_.clear();
    for (const size_t slot : flow.written_slots) executed_.emplace_back(slot, 0);
    const auto add_facts = [&](Register reg, Facts facts) {
      const auto slot = find_slot(reg);
      if (!slot || facts == 0) return;
      const auto found = std::ranges::find(executed_, *slot, &std::pair<size_t, Facts>::first);
      (found != executed_.end() ? *found : executed_.emplace_back(*slot, state.facts[*slot])).second |= facts;
    };
    for (const Register source : flow.sources) add_facts(source, get_source_facts(flow.kind, result));
    for (const auto& [reg, facts] : flow.sinks) add_facts(reg, facts);
    add_facts(flow.selector, get_source_facts(DataFlow::Kind::floating, result));
    for (const auto& [slot, facts] : executed_)
      state.facts[slot] = merge_outcomes(facts, state.facts[slot], flow.guard);
    const bool is_global_write = instruction.memory && instruction.memory->space == AddressSpace::global &&
                                 instruction.memory->access != AccessType::read;
    if (const auto slot = find_slot(flow.guard.reg))
      state.facts[*slot] |= is_global_write ? kUsed : get_source_facts(DataFlow::Kind::floating, result);

    const bool has_float_result = instruction.destination < kZeroRegister && state.floats[instruction.destination];
    if (instruction.guard == kAlways && instruction.op != Op::call && instruction.op != Op::unknown)
      state.floats.reset(instruction.destination);
    if (instruction.memory && instruction.guard == kAlways) state.floats &= ~instruction.writes;
    state.floats |= flow.float_sources;
    if (!has_float_result || !may_move_bits(instruction, flow)) return;
    for (const Register source : flow.sources) state.floats.set(source);
  }

  // BF16 becomes FP32 by a shift, which the compiler may write as a multiplication.
  static bool may_move_bits(const Instruction& instruction, const DataFlow& flow) {
    return flow.kind <= DataFlow::Kind::copy ||
           (instruction.op == Op::multiply_add && instruction.b == make_immediate(1 << 16));
  }

  const ControlFlowGraph& graph_;
  bool has_float_arithmetic_ = false;
  std::vector<DataFlow> flows_;
  std::map<size_t, UseState> starts_;
  std::vector<std::pair<size_t, Facts>> executed_;
  ValueUses uses_;
};

}  // namespace

ValueUses find_value_uses(const ControlFlowGraph& graph, std::span<const InstructionWord> code, int sm) {
  return UseSolver(graph, code, sm).solve_uses();
}

}  // namespace cuwarden::code
