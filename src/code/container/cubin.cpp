#include "code/container/cubin.h"

namespace cuwarden::code {
namespace {

constexpr uint8_t kEntryPointSymbolFlag = 0x10;  // in st_other

}  // namespace

std::vector<Attribute> parse_attributes(Bytes info_section) {
  std::vector<Attribute> records;
  for (size_t offset = 0; offset + 4 <= info_section.size(); offset += 4) {
    Attribute attribute{read_value<uint8_t>(info_section, offset + 1), get_subrange(info_section, offset + 2, 2),
                        read_value<AttributeFormat>(info_section, offset)};
    if (attribute.format == AttributeFormat::sized) {
      const auto size = read_value<uint16_t>(attribute.value);
      attribute.value = get_subrange(info_section, offset + 4, size);
      offset += size;
    }
    records.push_back(attribute);
  }
  return records;
}

std::optional<Cubin> Cubin::parse_image(Bytes bytes) {
  const auto elf = Elf::parse_image(bytes);
  if (!elf || !elf->is_complete() || elf->get_header().e_machine != EM_CUDA || elf->get_header().e_type == ET_CORE) {
    return std::nullopt;
  }
  Cubin cubin(*elf);
  for (uint32_t index = 1; index < elf->get_section_count(); ++index) {
    const Section section = elf->get_section(index);
    if (section.header.sh_type != SHT_SYMTAB) continue;
    cubin.symbols_ = section.bytes;
    cubin.strings_ = elf->get_section(section.header.sh_link).bytes;
    break;
  }
  return cubin;
}

int Cubin::get_sm() const {
  // Version 8 of the ABI moved the architecture to the flags' second byte.
  return static_cast<uint8_t>(get_header().e_flags >> (get_header().e_ident[EI_ABIVERSION] >= 8 ? 8 : 0));
}

std::vector<Function> Cubin::list_functions() const {
  std::vector<Function> function_list;
  for (uint32_t index = 1; index < get_symbol_count(); ++index) {
    const Elf64_Sym entry = get_symbol(index);
    if (ELF64_ST_TYPE(entry.st_info) != STT_FUNC) continue;
    const Section text = get_section(entry.st_shndx);
    const uint64_t base = text.header.sh_addr;
    const uint64_t offset = entry.st_value >= base ? entry.st_value - base : entry.st_value;
    const Bytes code = get_subrange(text.bytes, offset, entry.st_size);
    if (code.empty()) continue;
    function_list.push_back({get_symbol_name(entry), index, text.index, base + offset, code,
                             (entry.st_other & kEntryPointSymbolFlag) != 0});
  }
  return function_list;
}

std::unordered_map<uint32_t, Section> Cubin::get_info_sections() const {
  std::unordered_map<uint32_t, Section> info_sections;
  for (uint32_t index = 1; index < get_section_count(); ++index) {
    const Section candidate = get_section(index);
    if (candidate.header.sh_type == kInfoSectionType) info_sections.emplace(candidate.header.sh_info, candidate);
  }
  return info_sections;
}

std::vector<Parameter> Cubin::list_parameters(const Function& kernel) const {
  return parse_parameters(get_info_sections()[kernel.section].bytes);
}

std::vector<Parameter> parse_parameters(Bytes info_section) {
  std::vector<Parameter> parameter_list;
  for (const auto& [id, value, format] : parse_attributes(info_section)) {
    if (id == attribute::kParameter)
      parameter_list.push_back({read_value<uint16_t>(value, 6), read_value<uint32_t>(value, 8) >> 18});
    if (id == attribute::kLargeParameter)
      parameter_list.push_back({read_value<uint16_t>(value, 6), read_value<uint16_t>(value, 8)});
  }
  std::ranges::sort(parameter_list, {}, &Parameter::offset);
  return parameter_list;
}

}  // namespace cuwarden::code
