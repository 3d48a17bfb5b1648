// Finds a dump's sections by their parent table and entry, and records which ones were opened.
#pragma once

#include <string>
#include <vector>

#include "dump/state.h"

namespace cuwarden::dump {

struct Table : code::Section {
  uint32_t size() const {
    return header.sh_entsize == 0 ? 0 : std::min<uint64_t>(bytes.size() / header.sh_entsize, 1 << 20);
  }
  Bytes get_entry_bytes(uint32_t entry) const {
    return code::get_subrange(bytes, entry * header.sh_entsize, header.sh_entsize);
  }

  template <class Entry>
  Entry load_entry(uint32_t entry) const {
    return code::read_value<Entry>(get_entry_bytes(entry));
  }
};

class SectionIndex {
 public:
  explicit SectionIndex(Bytes bytes);  // throws unless `bytes` is a dump with sections

  // These return an empty table if the section is missing.
  Table open_table(format::SectionType type, uint32_t parent = 0, uint32_t entry = 0);
  Table open_table(uint32_t index);

  std::string_view get_string(uint64_t offset) const {
    return code::get_string_at(strings_.bytes, offset).substr(0, 256);
  }
  const code::Elf& get_elf() const { return elf_; }
  bool is_trimmed() const { return is_trimmed_; }
  const std::vector<bool>& get_opened_sections() const { return opened_; }
  std::string describe_corruption();

 private:
  struct Key {
    uint32_t parent, entry;
    format::SectionType type;
    uint32_t index;

    auto operator<=>(const Key&) const = default;
  };

  code::Elf elf_;
  std::vector<Key> keys_;
  std::vector<bool> opened_;
  code::Section strings_;
  uint64_t remaining_read_bytes_;  // valid sections do not overlap, so this limits the total read to the file size
  bool is_trimmed_ = false;
  bool is_corrupt_ = false;
};

}  // namespace cuwarden::dump
