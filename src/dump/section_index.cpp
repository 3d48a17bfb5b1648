#include "dump/section_index.h"

#include <format>
#include <stdexcept>

#include "base/text.h"
#include "dump/dump.h"

namespace cuwarden::dump {
namespace {

constexpr uint32_t kMaxSections = 16'000'000;  // a full GPU has under a million

code::Elf parse_dump_elf(Bytes bytes) {
  if (bytes.empty()) throw std::runtime_error("the core dump is empty: the driver had not begun to write it");
  if (!is_dump(bytes)) {
    throw std::runtime_error("not a GPU core dump: expected an ELF core file that the CUDA driver wrote");
  }
  const code::Elf elf = *code::Elf::parse_image(bytes);
  if (elf.get_section_count() < 2) {
    throw std::runtime_error(std::format(
        "the core dump is truncated after {}, before the section table at its end. The program was probably killed, "
        "or the disk filled up, while it was being written",
        format_bytes(bytes.size())));
  }
  if (elf.get_section_count() > kMaxSections) {
    throw std::runtime_error(std::format("the core dump has {} sections, and the limit is {}",
                                         format_count(elf.get_section_count()), format_count(kMaxSections)));
  }
  return elf;
}

}  // namespace

SectionIndex::SectionIndex(Bytes bytes)
    : elf_(parse_dump_elf(bytes)), opened_(elf_.get_section_count()), remaining_read_bytes_(bytes.size()) {
  for (uint32_t index = 1; index < elf_.get_section_count(); ++index) {
    const code::Section section = elf_.get_section(index);
    const Elf64_Shdr& header = section.header;
    is_corrupt_ |= header.sh_type != SHT_NOBITS && section.bytes.size() != header.sh_size;
    if (header.sh_type == SHT_STRTAB && elf_.get_section_name(section) == ".strtab") strings_ = open_table(index);
    if (!section.bytes.empty())
      keys_.push_back({header.sh_link, header.sh_info, format::SectionType{header.sh_type}, index});
  }
  std::ranges::stable_sort(keys_);  // the keys are nearly sorted, which suits a merge sort

  const Table trim_marker = open_table(format::SectionType::trimmed);
  is_trimmed_ = trim_marker.index != 0;
  if (const auto version = code::read_value<uint32_t>(trim_marker.bytes); version > format::kTrimVersion) {
    throw std::runtime_error(
        std::format("the core dump was trimmed to format {}, and this cuwarden reads up to {}: use a newer release",
                    version, format::kTrimVersion));
  }
}

Table SectionIndex::open_table(format::SectionType type, uint32_t parent, uint32_t entry) {
  const auto key = std::ranges::lower_bound(keys_, Key{parent, entry, type, 0});
  const bool found = key != keys_.end() && key->parent == parent && key->entry == entry && key->type == type;
  return found ? open_table(key->index) : Table{};
}

Table SectionIndex::open_table(uint32_t index) {
  const Table table{elf_.get_section(index)};
  if (opened_[index]) return table;
  if (table.bytes.size() > remaining_read_bytes_) {
    is_corrupt_ = true;
    return {};
  }
  remaining_read_bytes_ -= table.bytes.size();
  opened_[index] = true;
  return table;
}

std::string SectionIndex::describe_corruption() {
  if (const Table stored_message = open_table(format::SectionType::corruption); stored_message.index != 0) {
    return escape_control_characters(code::get_string_at(stored_message.bytes, 0).substr(0, 256));
  }
  if (!elf_.is_complete()) return "The core dump is truncated, so some threads may be missing.";
  return is_corrupt_ ? "The core dump is corrupt, so some of it could not be read." : "";
}

}  // namespace cuwarden::dump
