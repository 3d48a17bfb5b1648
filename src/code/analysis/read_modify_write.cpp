#include "code/analysis/read_modify_write.h"

#include <set>

#include "code/sass/instruction.h"

namespace cuwarden::code {
namespace {

enum ValueSource : uint8_t {
  kThreadSource = 1,
  kBlockSource = 2,
  kLoadedSource = 4,
  kUnknownSource = kThreadSource | kBlockSource
};

// Value numbering: values that are computed identically have the same id.
struct NumberedValue {
  uint64_t id = 0;
  uint8_t sources = 0;

  NumberedValue operator+(NumberedValue other) const {
    const uint64_t product = (id + 1) * 0x9e3779b97f4a7c15 + other.id;
    return {product ^ product >> 29, static_cast<uint8_t>(sources | other.sources)};
  }
};

class ValueNumbering {
 public:
  ValueNumbering() {
    for (Register reg = 0; reg < kRegisterCount; ++reg) values_[reg] = create_value(kUnknownSource);
    values_[kZeroRegister] = {};
  }

  NumberedValue get_address_value(const MemoryOperand& memory) const {
    return values_[memory.base] + values_[memory.uniform] + NumberedValue{uint64_t(memory.offset)} +
           NumberedValue{uint64_t(memory.space)};
  }

  void apply_instruction(const Instruction& instruction) {
    const NumberedValue low = compute_result(instruction);
    for (Register reg = 0; reg < kFirstPredicate; ++reg) {
      if (instruction.writes[reg] && reg != kZeroRegister)
        values_[reg] = reg == instruction.destination ? low : create_value(low.sources);
    }
  }

 private:
  NumberedValue create_value(uint8_t sources) { return NumberedValue{++count_} + NumberedValue{0, sources}; }

  NumberedValue get_operand_value(const Operand& operand) const {
    const NumberedValue value =
        operand.kind == Operand::Kind::reg
            ? values_[operand.reg]
            : NumberedValue{uint64_t(operand.value)} + NumberedValue{uint64_t(operand.kind) << 8 | operand.bank};
    return operand.negated ? value + NumberedValue{1} : value;
  }

  static uint8_t get_special_register_source(int64_t number) {
    if (number == 0 || (number >= 0x20 && number <= 0x23)) return kThreadSource;  // LANEID, TID
    return number >= 0x25 && number <= 0x27 ? kBlockSource : 0;                   // CTAID
  }

  NumberedValue compute_result(const Instruction& instruction) {
    if (instruction.op == Op::move) return get_operand_value(instruction.b);
    if (instruction.op == Op::special)
      return get_operand_value(instruction.b) + NumberedValue{0, get_special_register_source(instruction.b.value)};
    if (instruction.op > Op::special && instruction.op < Op::branch) {
      return NumberedValue{uint64_t(instruction.op) << 16 | instruction.table << 8 | instruction.amount} +
             get_operand_value(instruction.a) + get_operand_value(instruction.b) + get_operand_value(instruction.c);
    }
    if (!instruction.memory || instruction.memory->space == AddressSpace::local) return create_value(kUnknownSource);
    const NumberedValue address_value = get_address_value(*instruction.memory);
    return instruction.memory->space == AddressSpace::constant ? address_value + NumberedValue{instruction.memory->bank}
                                                               : create_value(address_value.sources | kLoadedSource);
  }

  std::array<NumberedValue, kRegisterCount> values_;
  uint64_t count_ = 0;
};

AddressOverlap classify_overlap(NumberedValue address, AddressSpace space) {
  if ((address.sources & (space == AddressSpace::shared ? kThreadSource : kBlockSource)) == 0)
    return AddressOverlap::certain;
  return (address.sources & kLoadedSource) != 0 ? AddressOverlap::data_dependent : AddressOverlap::possible;
}

std::optional<ReadModifyWrite> find_update_in_function(const Function& function, uint64_t start, int sm) {
  ValueNumbering numbering;
  std::set<uint64_t> loaded;
  std::optional<ReadModifyWrite> best;
  bool uses_shared = false;
  for (size_t offset = 0; offset < function.code.size(); offset += kInstructionSize) {
    const Instruction instruction = decode_instruction(function.code.subspan(offset), sm);
    if (instruction.op == Op::barrier) loaded.clear();
    if (const auto& memory = instruction.memory; memory && memory->space <= AddressSpace::shared) {
      const NumberedValue address = numbering.get_address_value(*memory);
      const bool is_shared = memory->space == AddressSpace::shared;
      uses_shared |= is_shared;
      if (memory->access == AccessType::read) loaded.insert(address.id);
      if (memory->access == AccessType::write && loaded.contains(address.id)) {
        const AddressOverlap overlap = classify_overlap(address, memory->space);
        // After a use of shared memory, x[i] += sum is benign: a missing barrier before it is the more probable cause.
        const bool is_benign = overlap == AddressOverlap::possible && uses_shared && !is_shared;
        if (!is_benign && (!best || overlap > best->overlap)) best = {function.section, start + offset, overlap};
      }
    }
    // An unknown instruction would invalidate every register, and hide the updates that follow it.
    if (instruction.op != Op::unknown && instruction.op != Op::call) numbering.apply_instruction(instruction);
  }
  return best;
}

}  // namespace

std::optional<ReadModifyWrite> find_read_modify_write(const KernelIndex& index, const Function& kernel) {
  const Cubin& cubin = index.get_cubin();
  std::optional<ReadModifyWrite> best;
  for (const Function& function : index.list_reachable_functions(kernel)) {
    const uint64_t start = function.address - cubin.get_section(function.section).header.sh_addr;
    const std::optional<ReadModifyWrite> found = find_update_in_function(function, start, cubin.get_sm());
    if (found && (!best || found->overlap > best->overlap)) best = found;
  }
  return best;
}

}  // namespace cuwarden::code
