#include "code/container/cubin_patcher.h"

#include <bit>

#include "core/round_up.h"

namespace cuwarden::code {
namespace {

uint64_t get_section_header_offset(const Elf64_Ehdr& header, uint32_t index) {
  return header.e_shoff + uint64_t{index} * header.e_shentsize;
}

uint64_t get_program_header_offset(const Elf64_Ehdr& header, uint32_t index) {
  return header.e_phoff + uint64_t{index} * header.e_phentsize;
}

}  // namespace

void CubinPatcher::write_bytes(const Section& section, size_t offset, Bytes bytes) {
  if (offset > section.bytes.size()) return;
  const size_t inner_size = std::min(bytes.size(), section.bytes.size() - offset);
  if (inner_size != 0) std::memcpy(&image_[get_file_offset(section.bytes) + offset], bytes.data(), inner_size);
  if (inner_size < bytes.size()) appended_bytes_[section.index].assign(bytes.begin() + inner_size, bytes.end());
}

void CubinPatcher::replace_attribute(const Section& info_section, uint8_t id, Bytes value) {
  std::vector<Attribute> attributes = parse_attributes(info_section.bytes);
  const auto replaced = std::ranges::find(attributes, id, &Attribute::id);
  if (replaced == attributes.end()) return;
  replaced->value = value;
  Buffer bytes;
  bytes.reserve(info_section.bytes.size());
  for (const Attribute& entry : attributes) append_attribute(bytes, entry);
  if (bytes.size() > info_section.bytes.size()) return;
  write_bytes(info_section, 0, bytes);
  Elf64_Shdr header = info_section.header;
  header.sh_size = bytes.size();
  write_value(image_, get_section_header_offset(cubin_.get_header(), info_section.index), header);
}

uint64_t CubinPatcher::compute_shift_unit() const {
  const Elf64_Ehdr& header = cubin_.get_header();
  uint64_t unit = alignof(Elf64_Shdr);
  // The offset and size of each part of the file.
  std::vector<std::pair<uint64_t, uint64_t>> parts = {
      {0, sizeof header},
      {header.e_shoff, uint64_t{cubin_.get_section_count()} * header.e_shentsize},
      {header.e_phoff, uint64_t{header.e_phnum} * header.e_phentsize}};
  if (header.e_phnum != 0 && header.e_phentsize != sizeof(Elf64_Phdr)) return 0;
  for (uint32_t index = 0; index < header.e_phnum; ++index) {
    const auto segment = read_value<Elf64_Phdr>(image_, get_program_header_offset(header, index));
    if (segment.p_vaddr != 0) return 0;
    unit = std::max(unit, segment.p_align);
  }
  for (uint32_t index = 1; index < cubin_.get_section_count(); ++index) {
    const Elf64_Shdr section = cubin_.get_section(index).header;
    if (section.sh_addr != 0 || section.sh_type == kCapsuleSectionType) return 0;
    if (section.sh_type == SHT_NOBITS) continue;
    parts.emplace_back(section.sh_offset, section.sh_size);
    unit = std::max(unit, section.sh_addralign);
  }
  std::ranges::sort(parts);
  for (uint64_t end = 0; const auto& [offset, size] : parts) {
    if (size == 0) continue;
    if (offset < end || get_subrange(image_, offset, size).empty()) return 0;
    end = offset + size;
  }
  return std::has_single_bit(unit) && unit <= kMaxSectionAlignment ? unit : 0;
}

bool CubinPatcher::can_grow_sections() {
  if (!shift_unit_) shift_unit_ = compute_shift_unit();
  return shift_unit_ != 0;
}

void CubinPatcher::grow_sections() {
  if (appended_bytes_.empty() || !can_grow_sections()) return;
  std::map<uint64_t, Bytes> insertions;  // by file offset
  size_t new_size = image_.size();
  for (const auto& [index, bytes] : appended_bytes_) {
    const Bytes old_bytes = cubin_.get_section(index).bytes;
    if (old_bytes.empty()) continue;
    insertions[get_file_offset(old_bytes) + old_bytes.size()] = bytes;
    new_size += round_up(bytes.size(), *shift_unit_);
  }

  Buffer file;
  file.reserve(new_size);
  std::map<uint64_t, uint64_t> shifts = {{0, 0}};  // by the first old offset that each applies to
  uint64_t copied_size = 0;
  for (const auto& [offset, bytes] : insertions) {
    file.insert(file.end(), image_.data() + copied_size, image_.data() + offset);
    file.insert(file.end(), bytes.begin(), bytes.end());
    file.resize(file.size() - bytes.size() + round_up(bytes.size(), *shift_unit_));
    shifts[offset] = file.size() - offset;
    copied_size = offset;
  }
  file.insert(file.end(), image_.data() + copied_size, image_.data() + image_.size());
  const auto get_new_offset = [&](uint64_t offset) { return offset + std::prev(shifts.upper_bound(offset))->second; };
  const auto get_added_size = [&](uint32_t section) {
    const auto appended = appended_bytes_.find(section);
    return appended != appended_bytes_.end() ? appended->second.size() : 0;
  };

  Elf64_Ehdr header = cubin_.get_header();
  header.e_shoff = get_new_offset(header.e_shoff);
  header.e_phoff = get_new_offset(header.e_phoff);
  write_value(file, 0, header);
  for (uint32_t index = 0; index < header.e_phnum; ++index) {
    auto segment = read_value<Elf64_Phdr>(file, get_program_header_offset(header, index));
    const uint64_t new_end = get_new_offset(segment.p_offset + segment.p_filesz);
    segment.p_offset = get_new_offset(segment.p_offset);
    segment.p_memsz += new_end - segment.p_offset - segment.p_filesz;
    segment.p_filesz = new_end - segment.p_offset;
    write_value(file, get_program_header_offset(header, index), segment);
  }
  for (uint32_t index = 1; index < cubin_.get_section_count(); ++index) {
    auto [section_index, section, bytes] = cubin_.get_section(index);
    section.sh_offset = get_new_offset(section.sh_offset);
    section.sh_size += get_added_size(index);
    write_value(file, get_section_header_offset(header, index), section);
    if (section.sh_type != SHT_SYMTAB) continue;
    for (size_t offset = 0; offset + sizeof(Elf64_Sym) <= bytes.size(); offset += sizeof(Elf64_Sym)) {
      auto symbol = read_value<Elf64_Sym>(bytes, offset);
      if (!is_whole_code_symbol(symbol)) continue;
      symbol.st_size += get_added_size(symbol.st_shndx);
      write_value(file, section.sh_offset + offset, symbol);
    }
  }
  appended_bytes_.clear();
  image_ = std::move(file);
}

}  // namespace cuwarden::code
