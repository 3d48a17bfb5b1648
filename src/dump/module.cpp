#include "dump/module.h"

#include "code/container/relocated_cubin.h"
#include "code/transform/code_editor.h"
#include "symbols/gpu_symbolizer.h"

namespace cuwarden::dump {
namespace {

constexpr size_t kMaxFunctions = 4096;

std::vector<std::byte> copy_bytes(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

bool is_possible_wait_point(const code::Instruction& instruction) {
  return instruction.can_poll() || instruction.op == code::Op::barrier || instruction.target.value_or(1) <= 0;
}

bool has_failed_assertion(const Device& device) {
  return std::ranges::any_of(device.warps,
                             [](const Warp& warp) { return warp.get_exception() == Exception::assertion; });
}

void add_variables(const code::Cubin& cubin, Device& device) {
  auto strings =
      has_failed_assertion(device) ? code::index_strings_by_size(cubin) : std::map<uint64_t, std::string_view>();
  for (uint32_t index = 1; index < cubin.get_symbol_count(); ++index) {
    const Elf64_Sym symbol = cubin.get_symbol(index);
    if (!code::is_variable(cubin, symbol)) continue;
    const bool is_string_literal = cubin.get_symbol_name(symbol).starts_with("$str");
    device.variables.push_back(
        {symbol.st_value, symbol.st_size, std::string(is_string_literal ? strings[symbol.st_size] : "")});
  }
}

}  // namespace

void add_code_addresses(const Warp& warp, std::set<uint64_t>& addresses) {
  addresses.insert(warp.error_pc.value_or(0));
  for (const Lane* previous = nullptr; const Lane& lane : warp.lanes) {
    if (previous == nullptr || lane.pc != previous->pc) addresses.insert({lane.pc, lane.pc - code::kInstructionSize});
    for (const uint64_t caller : lane.callers) addresses.insert(caller - code::kInstructionSize);
    previous = &lane;
  }
}

std::set<uint64_t> collect_code_addresses(const Device& device) {
  std::set<uint64_t> addresses;
  for (const SmFault& fault : device.faults) addresses.insert(fault.error_pc.value_or(0));
  for (const Grid& grid : device.grids) addresses.insert(grid.entry);
  for (const Warp& warp : device.warps) add_code_addresses(warp, addresses);
  return addresses;
}

void add_functions(const code::Cubin& cubin, const std::set<uint64_t>& addresses, Device& device) {
  std::optional<symbols::GpuSymbolizer> symbolizer;
  std::vector<code::Function> cubin_functions;
  uint64_t remaining_bytes = cubin.get_bytes().size();  // bounds the work if sections overlap
  for (uint32_t index = 1; index < cubin.get_section_count() && device.functions.size() < kMaxFunctions; ++index) {
    const code::Section text = cubin.get_section(index);
    const uint64_t start = text.header.sh_addr;
    if (!code::is_loaded_code(text) || text.bytes.size() > remaining_bytes) continue;
    auto address = addresses.lower_bound(start);
    const auto is_address_in_section = [&] {
      return address != addresses.end() && *address - start < text.bytes.size();
    };
    if (!is_address_in_section()) continue;
    remaining_bytes -= text.bytes.size();
    if (!symbolizer) {
      symbolizer.emplace(cubin.get_bytes());
      cubin_functions = cubin.list_functions();
      // A subroutine comes before the kernel whose symbol spans it.
      std::ranges::stable_sort(cubin_functions, {},
                               [](const code::Function& function) { return function.code.size(); });
      add_variables(cubin, device);
    }
    std::vector<code::Function> section_functions;
    std::ranges::copy_if(cubin_functions, std::back_inserter(section_functions),
                         [&](const auto& function) { return function.section == index; });
    const auto first = std::ranges::find(section_functions, start, &code::Function::address);
    if (first == section_functions.end()) continue;

    const Bytes bank = cubin.find_section(code::kAddressBankSection).value_or(code::Section{}).bytes;
    const auto original = code::OriginalCode::recover_code(text.bytes, device.sm_version);
    const Bytes instructions = original ? original->get_bytes() : text.bytes;
    device.functions.push_back({std::string(first->name), start, first->is_kernel, copy_bytes(instructions),
                                cubin.list_parameters(*first),
                                copy_bytes(bank.first(std::min<size_t>(bank.size(), 1 << 16)))});
    const auto resolve_address = [&](uint64_t pc) {
      const auto enclosing_function = std::ranges::find_if(
          section_functions, [&](const auto& function) { return pc - function.address < function.code.size(); });
      device.frames[pc] = symbolizer->resolve_frames(
          pc, (enclosing_function != section_functions.end() ? enclosing_function : first)->name);
    };
    for (; is_address_in_section(); ++address) resolve_address(*address);
    for (size_t offset = 0; offset < instructions.size() && device.faults.empty(); offset += code::kInstructionSize) {
      if (is_possible_wait_point(code::decode_instruction(instructions.subspan(offset), device.sm_version)))
        resolve_address(start + offset);
    }
  }
}

std::string strip_idle_code(const code::Cubin& cubin, const Device& device) {
  std::set<uint32_t> running;
  for (uint32_t index = 1; index < cubin.get_section_count(); ++index) {
    const code::Section text = cubin.get_section(index);
    const Function* function = code::is_loaded_code(text) ? device.find_function(text.header.sh_addr) : nullptr;
    if (function != nullptr && function->address == text.header.sh_addr) running.insert(index);
  }
  if (running.empty()) return {};
  std::set<std::string_view> texts;
  for (const Variable& variable : device.variables) texts.insert(variable.text);
  return code::strip_cubin(cubin, running, [&](std::string_view text) { return texts.contains(text); });
}

}  // namespace cuwarden::dump
