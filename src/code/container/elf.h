// Reader for 64-bit little-endian ELF, as used by cubins and core dumps. Reads are bounds-checked and never throw.
#pragma once

#include <elf.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "core/bytes.h"

namespace cuwarden::code {

// Returns an empty span unless the range is entirely within `bytes`.
inline Bytes get_subrange(Bytes bytes, uint64_t offset, uint64_t size) {
  return offset <= bytes.size() && size <= bytes.size() - offset ? bytes.subspan(offset, size) : Bytes{};
}

// Reads the value at `offset`, which may be unaligned. Bytes past the end read as zero.
template <class T>
T read_value(Bytes bytes, uint64_t offset = 0) {
  T value{};
  if (offset < bytes.size()) std::memcpy(&value, &bytes[offset], std::min<uint64_t>(sizeof(T), bytes.size() - offset));
  return value;
}

// Returns the C string at `offset` of a string table.
std::string_view get_string_at(Bytes table, uint64_t offset);

// A count that is too large for e_shnum is stored in the first section header.
uint64_t get_declared_section_count(const Elf64_Ehdr& header, const auto& read_section_header) {
  return header.e_shnum != 0 ? header.e_shnum : read_section_header(header.e_shoff).sh_size;
}

// Assumes the layout of NVIDIA's tools, which put both header tables after the sections. Returns 0 unless ELF64.
uint64_t compute_file_size(const Elf64_Ehdr& header, const auto& read_section_header) {
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_shentsize != sizeof(Elf64_Shdr)) return 0;
  return std::max(header.e_shoff + get_declared_section_count(header, read_section_header) * sizeof(Elf64_Shdr),
                  header.e_phoff + uint64_t{header.e_phnum} * header.e_phentsize);
}

struct Section {
  uint32_t index = 0;
  Elf64_Shdr header{};
  Bytes bytes;  // empty for SHT_NOBITS, or if the file is truncated
};

// Does not own the bytes, which must outlive it.
class Elf {
 public:
  static std::optional<Elf> parse_image(Bytes bytes);

  Bytes get_bytes() const { return bytes_; }
  const Elf64_Ehdr& get_header() const { return header_; }

  // The number of section headers present in the file, and whether it equals the declared number.
  uint32_t get_section_count() const { return section_count_; }
  bool is_complete() const { return is_complete_; }

  Section get_section(uint32_t index) const;  // zero-initialized if `index` is out of range
  std::string_view get_section_name(const Section& section) const {
    return get_string_at(section_names_, section.header.sh_name);
  }
  std::optional<Section> find_section(std::string_view name) const;

 private:
  Bytes bytes_;
  Bytes section_names_;
  Elf64_Ehdr header_{};
  uint32_t section_count_ = 0;
  bool is_complete_ = false;
};

}  // namespace cuwarden::code
