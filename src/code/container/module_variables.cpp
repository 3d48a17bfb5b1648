#include "code/container/module_variables.h"

namespace cuwarden::code {
namespace {

constexpr uint8_t kManagedSymbolFlag = 0x04;  // in st_other
constexpr uint8_t kCudaObjectSymbolType = STT_LOPROC;

}  // namespace

std::vector<Variable> list_variables(const Cubin& cubin) {
  std::vector<Variable> module_variables;
  for (uint32_t index = 1; index < cubin.get_symbol_count(); ++index) {
    const Elf64_Sym symbol = cubin.get_symbol(index);
    const unsigned type = ELF64_ST_TYPE(symbol.st_info);
    if ((type != STT_OBJECT && type != kCudaObjectSymbolType) || symbol.st_size == 0) continue;
    const std::string_view section_name = cubin.get_section_name(cubin.get_section(symbol.st_shndx));
    const std::string_view name = cubin.get_symbol_name(symbol);
    if (name.starts_with("$str") || name.starts_with("__unnamed_") || name.starts_with("__cudart_")) continue;
    if (section_name.starts_with(".nv.global") || section_name == ".nv.constant3")
      module_variables.push_back({name, (symbol.st_other & kManagedSymbolFlag) != 0});
  }
  return module_variables;
}

}  // namespace cuwarden::code
