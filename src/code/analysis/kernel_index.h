// Index of a cubin's kernels and call graph, built once because there may be thousands.
#pragma once

#include <map>
#include <set>

#include "code/container/cubin.h"

namespace cuwarden::code {

// Does not own the bytes.
class KernelIndex {
 public:
  explicit KernelIndex(const Cubin& cubin);

  const Cubin& get_cubin() const { return cubin_; }
  const Function* find_kernel(std::string_view name) const;  // null if absent
  std::vector<Parameter> list_parameters(const Function& kernel) const {
    return parse_parameters(get_info_section(kernel));
  }

  // Returns `kernel`, followed by each function in another section that it may call.
  std::vector<Function> list_reachable_functions(const Function& kernel) const;

  // Returns the symbol indices of those functions, and of the undefined ones that the call graph lists for them.
  std::set<uint32_t> list_reachable_symbols(const Function& kernel) const;

  Bytes get_info_section(const Function& function) const;  // empty if absent
  bool imports_malloc() const { return imports_malloc_; }

 private:
  Cubin cubin_;
  std::unordered_map<uint32_t, Section> info_sections_;
  std::unordered_map<uint32_t, Function> functions_;  // by symbol index, which the members below store
  std::unordered_map<std::string_view, uint32_t> kernels_;
  std::multimap<uint32_t, uint32_t> symbols_by_section_;
  std::multimap<uint32_t, uint32_t> callees_by_caller_;
  std::vector<uint32_t> indirect_call_targets_;
  bool imports_malloc_ = false;
};

}  // namespace cuwarden::code
