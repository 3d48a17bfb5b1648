#include "code/container/relocated_cubin.h"

#include "code/container/elf_writer.h"

namespace cuwarden::code {
namespace {

constexpr std::string_view kInitialDataSection = ".nv.global.init";
constexpr size_t kMaxStringBytes = 4096;

}  // namespace

bool is_loaded_code(const Section& section) {
  return (section.header.sh_flags & SHF_EXECINSTR) != 0 && section.header.sh_addr != 0 && !section.bytes.empty();
}

bool is_variable(const Cubin& cubin, const Elf64_Sym& symbol) {
  return ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_value != 0 &&
         cubin.get_section_name(cubin.get_section(symbol.st_shndx)).starts_with(".nv.global");
}

std::map<uint64_t, std::string_view> index_strings_by_size(const Cubin& cubin) {
  const Bytes data = cubin.find_section(kInitialDataSection).value_or(Section{}).bytes;
  std::map<uint64_t, std::string_view> strings;
  for (size_t offset = 0; offset < data.size();) {
    const std::string_view text = get_string_at(data, offset);
    offset += text.size() + 1;
    if (text.empty() || text.size() > kMaxStringBytes) continue;
    if (!std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; })) continue;
    if (const auto [entry, added] = strings.emplace(text.size() + 1, text); entry->second != text) entry->second = {};
  }
  return strings;
}

std::string strip_cubin(const Cubin& cubin, const std::set<uint32_t>& code_sections,
                        const std::function<bool(std::string_view)>& should_keep_string) {
  ElfWriter writer(cubin.get_header());
  const auto info_sections = cubin.get_info_sections();
  std::map<uint32_t, uint32_t> new_indices;  // new indices by old ones
  for (const uint32_t index : code_sections) {
    const Section text = cubin.get_section(index);
    new_indices[index] = writer.add_section(cubin.get_section_name(text), text, text.bytes);
    if (const auto info = info_sections.find(index); info != info_sections.end()) {
      writer.add_section(cubin.get_section_name(info->second), info->second, info->second.bytes, 0, new_indices[index]);
    }
  }
  for (const std::string_view name :
       {".debug_line", ".debug_str", ".debug_info", ".debug_abbrev", ".debug_ranges", kAddressBankSection.data()}) {
    if (const auto section = cubin.find_section(name)) writer.add_section(name, *section, section->bytes);
  }
  std::string literals;
  for (const auto& [size, text] : index_strings_by_size(cubin)) {
    if (!text.empty() && should_keep_string(text)) literals.append(text).push_back('\0');
  }
  const uint32_t data_index = writer.add_section(kInitialDataSection, {.header = {.sh_type = SHT_PROGBITS}},
                                                 std::as_bytes(std::span(literals)));

  std::vector<Elf64_Sym> symbols(1);
  std::string names(1, '\0');
  for (uint32_t index = 1; index < cubin.get_symbol_count(); ++index) {
    Elf64_Sym symbol = cubin.get_symbol(index);
    const bool is_kept_function = ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && new_indices.contains(symbol.st_shndx);
    if ((!is_kept_function && !is_variable(cubin, symbol)) || names.size() > cubin.get_bytes().size()) continue;
    const std::string_view name = cubin.get_symbol_name(symbol);
    symbol.st_shndx = is_kept_function ? new_indices[symbol.st_shndx] : data_index;
    symbol.st_name = names.size();
    symbols.push_back(symbol);
    names.append(name).push_back('\0');
  }
  const uint32_t string_table_index =
      writer.add_section(".strtab", {.header = {.sh_type = SHT_STRTAB}}, std::as_bytes(std::span(names)));
  writer.add_section(".symtab", {.header = {.sh_type = SHT_SYMTAB, .sh_entsize = sizeof(Elf64_Sym)}},
                     std::as_bytes(std::span(symbols)), string_table_index);
  return writer.build_file();
}

}  // namespace cuwarden::code
