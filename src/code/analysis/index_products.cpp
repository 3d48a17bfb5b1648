#include "code/analysis/index_products.h"

#include "code/sass/encoder.h"

namespace cuwarden::code {
namespace {

constexpr size_t kMaxStepCount = 100'000;  // instructions visited for one access
constexpr uint32_t kMaxScale = 1 << 20;

bool is_left_shift(const Instruction& instruction) {
  return instruction.op == Op::shift && (instruction.table & Instruction::kShiftRight) == 0;
}

// Follows the terms of an address backwards through moves and additions.
class AddressSlicer {
 public:
  explicit AddressSlicer(const ControlFlowGraph& graph) : graph_(graph) {}

  std::vector<IndexProduct> find_products(size_t access) {
    const MemoryOperand& memory = *graph_[access].memory;
    for (const auto& [reg, is_pair] : {std::pair(memory.base, memory.wide), std::pair(memory.uniform, true)}) {
      add_term(access, make_register(reg), 1);
      if (is_pair) add_term(access, make_register(reg), kUpperHalf, 1);
    }
    while (!pending_.empty() && is_certain_) {
      const Term term = pending_.back();
      pending_.pop_back();
      find_definitions(term);
    }
    // LEA.HI computes the upper half of a 64-bit shift.
    std::erase_if(products_, [&](const IndexProduct& product) {
      return product.right.kind == Operand::Kind::immediate &&
             upper_shifts_.contains({product.left.reg, product.right.value});
    });
    return is_certain_ ? products_ : std::vector<IndexProduct>();
  }

 private:
  static constexpr uint32_t kUpperHalf = 0;  // in place of a scale

  // The value of `reg` just before instruction `index`.
  struct Term {
    size_t index;
    Register reg;
    uint32_t scale;

    auto operator<=>(const Term&) const = default;
  };

  void add_term(size_t index, const Operand& operand, uint64_t scale, unsigned word = 0) {
    if (operand.kind != Operand::Kind::reg || operand.reg == kZeroRegister || scale > kMaxScale) return;
    if (operand.negated && scale != kUpperHalf) return;
    const Term term{index, static_cast<Register>(operand.reg + word), static_cast<uint32_t>(scale)};
    if (visited_.insert(term).second) pending_.push_back(term);
  }

  void find_definitions(const Term& term) {
    for (uint32_t index : graph_.get_predecessors(term.index)) {
      for (; index > 0 && !graph_[index].writes[term.reg] && graph_.has_single_fallthrough(index - 1); --index)
        ++step_count_;
      const Instruction& instruction = graph_[index];
      is_certain_ &= ++step_count_ < kMaxStepCount;
      if (!instruction.writes[term.reg] || instruction.guard != kAlways)
        add_term(index, make_register(term.reg), term.scale);
      if (!instruction.writes[term.reg]) continue;
      const unsigned word = term.reg - instruction.destination;
      if (term.scale == kUpperHalf) {
        follow_upper_half(index, word);
      } else if (word == 0) {
        follow_lower_half(index, term.scale);
      }
    }
  }

  void follow_lower_half(size_t index, uint64_t scale) {
    const Instruction& instruction = graph_[index];
    if (instruction.high || instruction.extended) return;
    const bool has_constant_factor = instruction.b.kind == Operand::Kind::immediate;
    const uint64_t factor = has_constant_factor ? static_cast<uint32_t>(instruction.b.value) : 0;
    if (instruction.op == Op::move || instruction.op == Op::add) {
      for (const Operand& operand : {instruction.a, instruction.b, instruction.c}) add_term(index, operand, scale);
    } else if (instruction.op == Op::shift_add) {
      add_term(index, instruction.a, scale << instruction.amount);
      add_term(index, instruction.b, scale);
    } else if (instruction.op == Op::multiply_add) {
      add_term(index, instruction.c, scale);
      if (factor != 0) add_term(index, instruction.a, scale * factor);
      if (!instruction.wide && instruction.a.reg != kZeroRegister && factor != 1)
        products_.push_back({index, instruction.a, instruction.b, static_cast<uint32_t>(scale)});
    } else if (is_left_shift(instruction) && has_constant_factor && factor < 31) {
      add_term(index, instruction.a, scale << factor);
      products_.push_back({index, instruction.a, make_immediate(1 << factor), static_cast<uint32_t>(scale)});
    }
  }

  // Only pointers, carries and extensions of 32-bit values may be added there.
  void follow_upper_half(size_t index, unsigned word) {
    const Instruction& instruction = graph_[index];
    if (instruction.op == Op::move || instruction.op == Op::add || instruction.op == Op::select) {
      for (const Operand& operand : {instruction.a, instruction.b, instruction.c})
        add_term(index, operand, kUpperHalf, word);
    } else if (instruction.op == Op::shift_add && instruction.high) {
      upper_shifts_.emplace(instruction.a.reg, int64_t{1} << instruction.amount);
      add_term(index, instruction.b, kUpperHalf);
      add_term(index, instruction.c, kUpperHalf);
    } else if (instruction.op == Op::multiply_add && !instruction.high) {
      is_certain_ &= instruction.wide || instruction.a.reg == kZeroRegister || instruction.b == make_immediate(1);
      if (!instruction.wide) add_term(index, instruction.a, kUpperHalf);
      add_term(index, instruction.c, kUpperHalf, word);
    } else if (instruction.op == Op::shift) {
      is_certain_ &= !is_left_shift(instruction) && instruction.b == make_immediate(31);
    } else {
      is_certain_ &= instruction.op == Op::memory || instruction.op == Op::special;
    }
  }

  const ControlFlowGraph& graph_;
  std::vector<Term> pending_;
  std::set<Term> visited_;
  std::set<std::pair<Register, int64_t>> upper_shifts_;
  std::vector<IndexProduct> products_;
  size_t step_count_ = 0;
  bool is_certain_ = true;
};

}  // namespace

std::vector<IndexProduct> find_index_products(const ControlFlowGraph& graph, size_t access) {
  return AddressSlicer(graph).find_products(access);
}

}  // namespace cuwarden::code
