// Edits a copy of some sections of a cubin. Sections and symbols keep their indices in the original until the file is
// built.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "code/container/cubin.h"
#include "code/container/fatbin.h"

namespace cuwarden::code {

inline constexpr uint64_t kMaxSectionAlignment = 4096;

struct Relocation {
  uint64_t offset = 0;
  uint32_t symbol = 0;
  uint32_t type = 0;
  int64_t addend = 0;
};

struct EditedAttribute {
  uint8_t id = 0;
  AttributeFormat format = AttributeFormat::sized;
  Buffer value;
};

struct EditedSection {
  uint32_t index = 0;
  std::string name;
  Elf64_Shdr header{};
  // The type of the section selects one of these.
  Buffer bytes;
  std::vector<Relocation> relocations;
  std::vector<EditedAttribute> attributes;
};

class CubinEditor {
 public:
  // Starts with no sections. `cubin` must outlive the editor.
  explicit CubinEditor(const Cubin& cubin);

  const Cubin& get_cubin() const { return cubin_; }

  // Adds the section and those that describe it: its relocations, and a function's attributes, constant banks and
  // shared memory.
  void add_section(uint32_t index);
  void remove_section(uint32_t index) { sections_.erase(index); }
  std::map<uint32_t, EditedSection>& get_sections() { return sections_; }

  // These return null if there is no such section among those added.
  EditedSection* find_section(std::string_view name);
  // The one that describes section `index`, and whose name starts with `prefix`.
  EditedSection* find_dependent_section(uint32_t index, std::string_view prefix);

  // The 32-bit words of the attribute `id` of the function in `code_section`, concatenated if there are several.
  std::vector<uint32_t> read_attribute(uint32_t code_section, uint8_t id);

  // For the attributes that .nv.info holds for each symbol.
  std::optional<uint32_t> get_symbol_attribute(uint32_t symbol, uint8_t id);
  void set_symbol_attribute(uint32_t symbol, uint8_t id, uint32_t value);
  uint32_t get_register_count(const Function& function);  // 0 if unknown
  void set_register_count(const Function& function, uint32_t count);

  // `code` has the old code as a prefix, but for the instructions that `moved_offsets` maps to new offsets.
  void replace_code(uint32_t code_section, Bytes code, const std::map<uint32_t, uint32_t>& moved_offsets);

  // The largest size that append_parameter() accepts.
  uint32_t get_parameter_capacity(const Function& kernel);
  // Adds a last parameter that starts at a multiple of 16 in the constant bank. Returns nullopt if it does not fit.
  struct AddedParameter {
    uint32_t offset;       // from the first parameter
    uint32_t bank_offset;  // in constant bank 0
  };
  std::optional<AddedParameter> append_parameter(const Function& kernel, uint32_t size);

  // The result has no program headers, which the driver does not need. It lacks the symbols of absent sections, and all
  // records that refer to those.
  Buffer build_cubin() const;

 private:
  struct ParameterLayout {
    uint32_t start, end;  // in constant bank 0; `end` is rounded up to 16
    bool is_large;
  };
  ParameterLayout get_parameter_layout(const Function& kernel);

  const Cubin& cubin_;
  std::multimap<uint32_t, uint32_t> dependent_sections_;  // by the section that they describe
  std::map<uint32_t, EditedSection> sections_;
};

// Whether the header's sh_info is the index of a section that this one describes.
bool has_described_section(const Elf64_Shdr& header);

// Whether the symbol is that of the function that spans its code section, including any subroutines.
inline bool is_whole_code_symbol(const Elf64_Sym& symbol) {
  return ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_value == 0;
}

// Appends the record to the content of a .nv.info section.
void append_attribute(Buffer& bytes, const Attribute& entry);

template <class T>
void write_value(Buffer& bytes, uint64_t offset, const T& value) {
  if (offset <= bytes.size() && sizeof value <= bytes.size() - offset)
    std::memcpy(&bytes[offset], &value, sizeof value);
}

template <class... Values>
void append_values(Buffer& bytes, const Values&... values) {
  (std::ranges::copy(get_object_bytes(values), std::back_inserter(bytes)), ...);
}

}  // namespace cuwarden::code
