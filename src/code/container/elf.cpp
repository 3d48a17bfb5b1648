#include "code/container/elf.h"

namespace cuwarden::code {

std::string_view get_string_at(Bytes table, uint64_t offset) {
  if (offset >= table.size()) return {};
  const std::string_view rest(reinterpret_cast<const char*>(&table[offset]), table.size() - offset);
  return rest.substr(0, rest.find('\0'));
}

std::optional<Elf> Elf::parse_image(Bytes bytes) {
  Elf elf;
  elf.bytes_ = bytes;
  const Elf64_Ehdr& header = elf.header_ = read_value<Elf64_Ehdr>(bytes);
  if (bytes.size() < sizeof header || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) {
    return std::nullopt;
  }
  if (header.e_shoff == 0 || header.e_shoff > bytes.size() || header.e_shentsize < sizeof(Elf64_Shdr)) return elf;

  const auto first = read_value<Elf64_Shdr>(bytes, header.e_shoff);
  const uint64_t declared_count = get_declared_section_count(header, [&](uint64_t) { return first; });
  const uint64_t present_count = (bytes.size() - header.e_shoff) / header.e_shentsize;
  elf.section_count_ = std::min<uint64_t>({declared_count, present_count, UINT32_MAX});
  elf.is_complete_ = declared_count != 0 && elf.section_count_ == declared_count;
  elf.section_names_ = elf.get_section(header.e_shstrndx == SHN_XINDEX ? first.sh_link : header.e_shstrndx).bytes;
  return elf;
}

Section Elf::get_section(uint32_t index) const {
  if (index == 0 || index >= section_count_) return {};
  const auto header = read_value<Elf64_Shdr>(bytes_, header_.e_shoff + uint64_t{index} * header_.e_shentsize);
  return {index, header,
          header.sh_type == SHT_NOBITS ? Bytes{} : get_subrange(bytes_, header.sh_offset, header.sh_size)};
}

std::optional<Section> Elf::find_section(std::string_view name) const {
  for (uint32_t index = 1; index < section_count_; ++index) {
    const Section candidate = get_section(index);
    if (get_string_at(get_subrange(section_names_, candidate.header.sh_name, name.size() + 1), 0) == name)
      return candidate;
  }
  return std::nullopt;
}

}  // namespace cuwarden::code
