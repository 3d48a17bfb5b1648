#include "code/analysis/kernel_index.h"

#include <array>

namespace cuwarden::code {

KernelIndex::KernelIndex(const Cubin& cubin) : cubin_(cubin), info_sections_(cubin.get_info_sections()) {
  // The section holds a list of (caller, callee) symbol indices, followed by lists that describe function pointers.
  // Each list starts with a pair whose caller is 0.
  const Bytes call_graph = cubin.find_section(".nv.callgraph").value_or(Section{}).bytes;
  bool has_unknown_calls = call_graph.empty();
  for (size_t offset = 0, list_number = 0; offset + 8 <= call_graph.size(); offset += 8) {
    const auto [caller, callee] = read_value<std::array<uint32_t, 2>>(call_graph, offset);
    list_number += caller == 0 ? 1 : 0;
    if (caller != 0 && list_number == 1) callees_by_caller_.emplace(caller, callee);
    has_unknown_calls |= caller != 0 && list_number > 1;
  }
  for (uint32_t index = 1; index < cubin.get_symbol_count(); ++index) {
    const Elf64_Sym symbol = cubin.get_symbol(index);
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) symbols_by_section_.emplace(symbol.st_shndx, index);
    imports_malloc_ |= symbol.st_shndx == SHN_UNDEF && cubin.get_symbol_name(symbol).ends_with("malloc");
  }
  for (const Function& function : cubin.list_functions()) {
    functions_[function.symbol] = function;
    if (function.is_kernel) kernels_.emplace(function.name, function.symbol);
    if (has_unknown_calls && !function.is_kernel && !function.name.starts_with('$'))
      indirect_call_targets_.push_back(function.symbol);
  }
}

const Function* KernelIndex::find_kernel(std::string_view name) const {
  const auto found = kernels_.find(name);
  return found != kernels_.end() ? &functions_.at(found->second) : nullptr;
}

Bytes KernelIndex::get_info_section(const Function& function) const {
  const auto found = info_sections_.find(function.section);
  return found != info_sections_.end() ? found->second.bytes : Bytes();
}

std::set<uint32_t> KernelIndex::list_reachable_symbols(const Function& kernel) const {
  std::vector<uint32_t> pending = indirect_call_targets_;
  const auto add_pending = [&](const std::multimap<uint32_t, uint32_t>& symbols, uint32_t key) {
    for (auto [it, end] = symbols.equal_range(key); it != end; ++it) pending.push_back(it->second);
  };
  add_pending(symbols_by_section_, kernel.section);
  std::set<uint32_t> reached;
  while (!pending.empty()) {
    const uint32_t caller = pending.back();
    pending.pop_back();
    if (reached.insert(caller).second) add_pending(callees_by_caller_, caller);
  }
  return reached;
}

std::vector<Function> KernelIndex::list_reachable_functions(const Function& kernel) const {
  std::vector<Function> code = {kernel};
  for (const uint32_t callee : list_reachable_symbols(kernel)) {
    const auto found = functions_.find(callee);
    if (found != functions_.end() && found->second.section != kernel.section) code.push_back(found->second);
  }
  return code;
}

}  // namespace cuwarden::code
