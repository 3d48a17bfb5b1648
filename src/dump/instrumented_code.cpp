#include "dump/instrumented_code.h"

#include <ranges>

#include "code/container/relocated_cubin.h"
#include "code/sass/instruction_bits.h"

namespace cuwarden::dump {
namespace {

using code::kInstructionSize;
using code::RegisterSet;

constexpr size_t kMaxInstrumentedSections = 256;

struct PossiblyOverwritten {
  RegisterSet registers;

  bool meet_with(const PossiblyOverwritten& other) {
    const RegisterSet previous = std::exchange(registers, registers | other.registers);
    return registers != previous;
  }
};

std::vector<code::Section> list_loaded_code(const code::Cubin& cubin) {
  std::vector<code::Section> sections;
  uint64_t remaining_bytes = cubin.get_bytes().size();  // bounds the work if sections overlap
  for (uint32_t index = 1; index < cubin.get_section_count(); ++index) {
    const code::Section text = cubin.get_section(index);
    if (!code::is_loaded_code(text) || text.bytes.size() > remaining_bytes) continue;
    remaining_bytes -= text.bytes.size();
    sections.push_back(text);
  }
  return sections;
}

}  // namespace

InstrumentedSection::InstrumentedSection(const code::Section& text, code::OriginalCode original, int sm)
    : text_(text), original_(std::move(original)), sm_(sm) {
  for (size_t offset = get_original_size(); offset < text.bytes.size() && !return_register_;
       offset += kInstructionSize) {
    const Bytes bytes = text.bytes.subspan(offset);
    if (code::decode_instruction(bytes, sm).op == code::Op::ret)
      return_register_ = code::InstructionBits(bytes, sm).get_register(24);
  }
}

bool InstrumentedSection::is_variant_of(const code::Section& candidate) const {
  if (candidate.bytes.size() != get_original_size()) return false;
  const auto read_word = [](Bytes bytes, size_t offset) {
    return code::set_scheduling(code::read_value<code::InstructionWord>(bytes, offset), {});
  };
  const code::InstructionWord nop = code::set_scheduling(code::encode_nop(), {});
  for (size_t offset = 0; offset < get_original_size(); offset += kInstructionSize) {
    const code::InstructionWord word = read_word(original_.get_bytes(), offset);
    const code::InstructionWord candidate_word = read_word(candidate.bytes, offset);
    if (word == candidate_word || word == nop) continue;
    // Relocation gives the two different addresses, in the bits above the opcode and the destination.
    const code::Op op = code::decode_instruction(candidate.bytes.subspan(offset), sm_).op;
    if ((op != code::Op::move && op != code::Op::call) || (word ^ candidate_word) % (1 << 16) != 0) return false;
  }
  return true;
}

uint64_t InstrumentedSection::restore_error_pc(uint64_t pc) const {
  const uint32_t offset = pc - get_address();
  return original_.is_probe_instruction(offset) ? pc : get_address() + *original_.find_original_offset(offset);
}

void InstrumentedSection::restore_lane(Lane& lane) {
  if (is_in_check_routine(lane.pc) && return_register_.value_or(code::kZeroRegister) < lane.registers.size()) {
    const uint64_t return_address = get_address() + lane.registers[*return_register_];
    if (is_added_code(return_address)) lane.pc = return_address - kInstructionSize;
  }
  const uint32_t offset = lane.pc - get_address();
  const std::optional<uint32_t> original_offset = original_.find_original_offset(offset);
  if (original_offset) lane.pc = get_address() + *original_offset;
  if (lane.registers.empty()) return;

  if (overwritten_.empty()) compute_overwritten_registers();
  RegisterSet registers = RegisterSet().set();
  if (const size_t index = original_offset.value_or(UINT32_MAX) / kInstructionSize; index < overwritten_.size()) {
    registers = original_.is_probe_instruction(offset)       ? overwritten_[index].in_probe
                : original_.is_displaced_instruction(offset) ? overwritten_[index].after_probe
                                                             : overwritten_[index].before_probe;
  }
  for (code::Register reg = 0; reg < code::kRegisterCount; ++reg) {
    if (registers[reg]) lane.overwritten_registers.push_back(reg);
  }
}

// A probe restores every live register that it writes. A dead one keeps the probe's value until the program writes it.
void InstrumentedSection::compute_overwritten_registers() {
  const code::ControlFlowGraph graph(original_.get_bytes(), sm_);
  const code::Liveness liveness(graph, original_.get_words(), sm_, false);
  overwritten_.resize(graph.size());

  RegisterSet routine_writes, all_writes;
  std::set<size_t> calling_probes;
  std::map<size_t, RegisterSet> probe_writes;
  for (size_t offset = get_original_size(); offset < text_.bytes.size(); offset += kInstructionSize) {
    if (!original_.is_probe_instruction(offset)) continue;
    const code::Instruction instruction = code::decode_instruction(text_.bytes.subspan(offset), sm_);
    const std::optional<uint32_t> displaced = original_.find_original_offset(offset);
    if (displaced && instruction.op == code::Op::call) {
      calling_probes.insert(*displaced / kInstructionSize);
    } else {
      (displaced ? probe_writes[*displaced / kInstructionSize] : routine_writes) |= instruction.writes;
      all_writes |= instruction.writes;
    }
  }
  // The routine restores its predicates, even dead ones.
  const RegisterSet thread_registers = RegisterSet().set() >> (code::kRegisterCount - code::kZeroRegister);

  std::vector<bool> is_reached(graph.size());
  const auto apply_instruction = [&](size_t index, PossiblyOverwritten& state) {
    is_reached[index] = true;
    OverwrittenRegisters& result = overwritten_[index];
    result.before_probe |= state.registers;
    if (const auto writes = probe_writes.find(index); writes != probe_writes.end()) {
      const RegisterSet called = calling_probes.contains(index) ? routine_writes : RegisterSet();
      result.in_probe |= state.registers | writes->second | called;
      state.registers |= (writes->second | (called & thread_registers)) & ~liveness.get_live_registers(index);
    }
    result.after_probe |= state.registers;
    if (graph[index].guard == code::kAlways) state.registers &= ~liveness.get_usage(index).kills;
  };
  graph.solve_dataflow<PossiblyOverwritten>(apply_instruction,
                                            [](size_t, size_t, const PossiblyOverwritten&) { return true; });
  // The graph has no edge to a subroutine that is called through a pointer.
  for (size_t index = 0; index < graph.size(); ++index) {
    if (is_reached[index]) continue;
    const RegisterSet dead_writes = all_writes & ~liveness.get_live_registers(index);
    overwritten_[index] = {dead_writes, all_writes, dead_writes};
  }
}

InstrumentedCode::InstrumentedCode(std::span<const code::Cubin> cubins, const std::set<uint64_t>& addresses, int sm) {
  std::multimap<std::string_view, size_t> indices_by_name;
  for (const code::Cubin& cubin : cubins) {
    for (const code::Section& text : list_loaded_code(cubin)) {
      const auto address = addresses.lower_bound(text.header.sh_addr);
      if (address == addresses.end() || *address - text.header.sh_addr >= text.bytes.size()) continue;
      std::optional<code::OriginalCode> original = code::OriginalCode::recover_code(text.bytes, sm);
      if (!original || sections_.size() == kMaxInstrumentedSections) continue;
      indices_by_name.emplace(cubin.get_section_name(text), sections_.size());
      sections_.emplace_back(text, std::move(*original), sm);
    }
  }
  if (sections_.empty()) return;

  // Several modules may have a function of one name. If their code is equal too, none is used.
  std::set<size_t> ambiguous_indices;
  for (const code::Cubin& cubin : cubins) {
    for (const code::Section& text : list_loaded_code(cubin)) {
      const auto [first, last] = indices_by_name.equal_range(cubin.get_section_name(text));
      for (const size_t index : std::ranges::subrange(first, last) | std::views::values) {
        if (sections_[index].is_variant_of(text) && !original_addresses_.emplace(index, text.header.sh_addr).second)
          ambiguous_indices.insert(index);
      }
    }
  }
  for (const size_t index : ambiguous_indices) original_addresses_.erase(index);
}

InstrumentedSection* InstrumentedCode::find_section(uint64_t address) {
  const auto found = std::ranges::find_if(sections_, [&](const auto& section) { return section.contains(address); });
  return found != sections_.end() ? &*found : nullptr;
}

bool InstrumentedCode::is_in_check_routine(const Warp& warp) {
  return std::ranges::any_of(warp.lanes, [&](const Lane& lane) {
    const InstrumentedSection* section = find_section(lane.pc);
    return section != nullptr && section->is_in_check_routine(lane.pc);
  });
}

void InstrumentedCode::restore_error_pc(std::optional<uint64_t>& pc) {
  if (const InstrumentedSection* section = pc ? find_section(*pc) : nullptr) pc = section->restore_error_pc(*pc);
}

void InstrumentedCode::restore_lanes(Warp& warp) {
  for (Lane& lane : warp.lanes) {
    if (InstrumentedSection* section = find_section(lane.pc)) section->restore_lane(lane);
    // No call is displaced, so such a return address is that of the check routine.
    const size_t removed_count = std::erase_if(lane.callers, [&](uint64_t return_address) {
      const InstrumentedSection* section = find_section(return_address - kInstructionSize);
      return section != nullptr && section->is_added_code(return_address - kInstructionSize);
    });
    lane.depth -= std::min<size_t>(lane.depth, removed_count);
  }
}

void InstrumentedCode::add_original_addresses(std::set<uint64_t>& addresses) const {
  std::set<uint64_t> added;
  for (const auto& [index, original_address] : original_addresses_) {
    const uint64_t start = sections_[index].get_address();
    added.insert(original_address);
    for (auto address = addresses.lower_bound(start);
         address != addresses.end() && *address - start < sections_[index].get_original_size(); ++address)
      added.insert(*address - start + original_address);
  }
  addresses.merge(added);
}

void InstrumentedCode::restore_functions(Device& device) const {
  for (const auto& [index, original_address] : original_addresses_) {
    for (size_t offset = 0; offset < sections_[index].get_original_size(); offset += kInstructionSize) {
      if (const auto frames = device.frames.find(original_address + offset); frames != device.frames.end())
        device.frames[sections_[index].get_address() + offset] = frames->second;
    }
  }
  for (Function& function : device.functions) {
    const bool is_variant = std::ranges::contains(sections_, function.address, &InstrumentedSection::get_address);
    if (!is_variant || !function.kernel || function.parameters.empty()) continue;
    function.parameters.pop_back();
    const Parameter last = function.parameters.empty() ? Parameter{} : function.parameters.back();
    for (Grid& grid : device.grids) {
      if (grid.entry == function.address)
        grid.parameters.resize(std::min(grid.parameters.size(), size_t{last.offset} + last.size));
    }
  }
}

}  // namespace cuwarden::dump
