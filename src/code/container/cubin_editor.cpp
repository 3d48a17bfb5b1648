#include "code/container/cubin_editor.h"

#include <utility>

#include "core/round_up.h"

namespace cuwarden::code {
namespace {

constexpr uint32_t kMaxSmallParameterBytes = 4096;
constexpr uint32_t kMaxBankOffset = 0x8000;  // an instruction's offset is a signed 16-bit number

// An attribute whose entries each start with an instruction's offset.
struct OffsetList {
  uint8_t id, entry_size;
};
constexpr OffsetList kOffsetLists[] = {
    {attribute::kExitOffsets, 4},
    {attribute::kUsedLoadBytes, 8},
    {0x28, 4},   // cooperative group instructions
    {0x2d, 4},   // system-wide atomics
    {0x2e, 8},   // emulated 16-bit atomics
    {0x31, 4},   // warp-wide instructions
    {0x39, 16},  // memory barrier objects
    {0x46, 4},   // system calls
};

std::vector<Relocation> parse_relocations(const Section& section) {
  const size_t entry_size = section.header.sh_type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
  std::vector<Relocation> relocations;
  for (size_t offset = 0; offset + entry_size <= section.bytes.size(); offset += entry_size) {
    const auto entry = read_value<Elf64_Rela>(section.bytes.subspan(offset, entry_size));
    relocations.push_back({entry.r_offset, static_cast<uint32_t>(ELF64_R_SYM(entry.r_info)),
                           static_cast<uint32_t>(ELF64_R_TYPE(entry.r_info)), entry.r_addend});
  }
  return relocations;
}

template <class... Values>
EditedAttribute make_attribute(uint8_t id, const Values&... values) {
  EditedAttribute result{id, (sizeof(Values) + ...) == 2 ? AttributeFormat::half : AttributeFormat::sized};
  append_values(result.value, values...);
  return result;
}

EditedAttribute make_parameter_attribute(uint16_t ordinal, Parameter parameter, bool is_large) {
  constexpr uint32_t kInConstantBank = 0x1f000;
  return make_attribute(is_large ? attribute::kLargeParameter : attribute::kParameter, uint32_t{0}, ordinal,
                        static_cast<uint16_t>(parameter.offset),
                        is_large ? parameter.size : parameter.size << 18 | kInConstantBank);
}

EditedAttribute* find_symbol_attribute(EditedSection* info, uint32_t symbol, uint8_t id) {
  if (info == nullptr) return nullptr;
  const auto found = std::ranges::find_if(info->attributes, [&](const EditedAttribute& entry) {
    return entry.id == id && read_value<uint32_t>(entry.value) == symbol;
  });
  return found != info->attributes.end() ? &*found : nullptr;
}

}  // namespace

bool has_described_section(const Elf64_Shdr& header) {
  return header.sh_info != 0 && header.sh_info != UINT32_MAX && header.sh_type != SHT_SYMTAB &&
         (header.sh_flags & SHF_EXECINSTR) == 0 && header.sh_type <= kInfoSectionType;
}

void append_attribute(Buffer& bytes, const Attribute& entry) {
  append_values(bytes, entry.format, entry.id);
  if (entry.format == AttributeFormat::sized) append_values(bytes, static_cast<uint16_t>(entry.value.size()));
  bytes.insert(bytes.end(), entry.value.begin(), entry.value.end());
}

CubinEditor::CubinEditor(const Cubin& cubin) : cubin_(cubin) {
  for (uint32_t index = 1; index < cubin.get_section_count(); ++index) {
    const Elf64_Shdr header = cubin.get_section(index).header;
    if (has_described_section(header)) dependent_sections_.emplace(header.sh_info, index);
  }
}

void CubinEditor::add_section(uint32_t index) {
  for (std::vector<uint32_t> pending = {index}; !pending.empty();) {
    const Section section = cubin_.get_section(pending.back());
    pending.pop_back();
    if (section.index == 0 || sections_.contains(section.index)) continue;
    EditedSection& edited =
        sections_[section.index] = {section.index, std::string(cubin_.get_section_name(section)), section.header};
    const uint32_t type = section.header.sh_type;
    if (type == SHT_REL || type == SHT_RELA) {
      edited.relocations = parse_relocations(section);
    } else if (type == kInfoSectionType) {
      for (const auto& [id, value, format] : parse_attributes(section.bytes))
        edited.attributes.push_back({id, format, {value.begin(), value.end()}});
    } else if (type != SHT_SYMTAB && type != SHT_STRTAB) {
      edited.bytes.assign(section.bytes.begin(), section.bytes.end());
    }
    const auto [first, last] = dependent_sections_.equal_range(section.index);
    for (auto entry = first; entry != last; ++entry) pending.push_back(entry->second);
  }
}

EditedSection* CubinEditor::find_section(std::string_view name) {
  const auto found = std::ranges::find_if(sections_, [&](const auto& entry) { return entry.second.name == name; });
  return found != sections_.end() ? &found->second : nullptr;
}

EditedSection* CubinEditor::find_dependent_section(uint32_t index, std::string_view prefix) {
  const auto [first, last] = dependent_sections_.equal_range(index);
  for (auto entry = first; entry != last; ++entry) {
    const auto section = sections_.find(entry->second);
    if (section != sections_.end() && section->second.name.starts_with(prefix)) return &section->second;
  }
  return nullptr;
}

std::vector<uint32_t> CubinEditor::read_attribute(uint32_t code_section, uint8_t id) {
  std::vector<uint32_t> words;
  const EditedSection* info = find_dependent_section(code_section, ".nv.info");
  if (info == nullptr) return words;
  for (const EditedAttribute& entry : info->attributes) {
    for (size_t offset = 0; entry.id == id && offset < entry.value.size(); offset += 4)
      words.push_back(read_value<uint32_t>(entry.value, offset));
  }
  return words;
}

std::optional<uint32_t> CubinEditor::get_symbol_attribute(uint32_t symbol, uint8_t id) {
  const EditedAttribute* entry = find_symbol_attribute(find_section(".nv.info"), symbol, id);
  return entry != nullptr ? std::optional(read_value<uint32_t>(entry->value, 4)) : std::nullopt;
}

void CubinEditor::set_symbol_attribute(uint32_t symbol, uint8_t id, uint32_t value) {
  if (EditedAttribute* entry = find_symbol_attribute(find_section(".nv.info"), symbol, id))
    write_value(entry->value, 4, value);
}

// Before sm_90, the highest byte of the code section's sh_info has the count too. Hand-written kernels have only that.
uint32_t CubinEditor::get_register_count(const Function& function) {
  return get_symbol_attribute(function.symbol, attribute::kRegisterCount)
      .value_or(sections_[function.section].header.sh_info >> 24);
}

void CubinEditor::set_register_count(const Function& function, uint32_t count) {
  set_symbol_attribute(function.symbol, attribute::kRegisterCount, count);
  Elf64_Word& info = sections_[function.section].header.sh_info;
  if (info >> 24 != 0) info = (info & 0xffffff) | count << 24;
}

void CubinEditor::replace_code(uint32_t code_section, Bytes code, const std::map<uint32_t, uint32_t>& moved_offsets) {
  sections_[code_section].bytes.assign(code.begin(), code.end());
  const auto get_new_offset = [&](uint64_t offset) -> uint64_t {
    const auto moved = moved_offsets.find(offset);
    return moved != moved_offsets.end() ? moved->second : offset;
  };
  for (const char* prefix : {".rel.", ".rela."}) {
    if (EditedSection* section = find_dependent_section(code_section, prefix)) {
      for (Relocation& relocation : section->relocations) relocation.offset = get_new_offset(relocation.offset);
    }
  }
  EditedSection* info = find_dependent_section(code_section, ".nv.info");
  if (info == nullptr) return;
  for (EditedAttribute& entry : info->attributes) {
    const auto* list = std::ranges::find(kOffsetLists, entry.id, &OffsetList::id);
    if (list == std::end(kOffsetLists)) continue;
    for (size_t offset = 0; offset < entry.value.size(); offset += list->entry_size)
      write_value<uint32_t>(entry.value, offset, get_new_offset(read_value<uint32_t>(entry.value, offset)));
  }
}

CubinEditor::ParameterLayout CubinEditor::get_parameter_layout(const Function& kernel) {
  const std::vector<uint32_t> bank = read_attribute(kernel.section, attribute::kParameterBank);
  const uint32_t start = bank.size() == 2 ? bank[1] & 0xffff : Cubin::get_parameters_offset(cubin_.get_sm());
  const uint32_t end = round_up(start + (bank.size() == 2 ? bank[1] >> 16 : 0), 16);
  return {start, end, !read_attribute(kernel.section, attribute::kLargeParameter).empty()};
}

uint32_t CubinEditor::get_parameter_capacity(const Function& kernel) {
  const auto [start, end, is_large] = get_parameter_layout(kernel);
  // Before sm_90, large parameters start at another offset, which the code has built in.
  const uint32_t limit =
      std::min(is_large || cubin_.get_sm() >= 90 ? kMaxBankOffset : start + kMaxSmallParameterBytes, kMaxBankOffset);
  return limit - std::min(limit, end);
}

std::optional<CubinEditor::AddedParameter> CubinEditor::append_parameter(const Function& kernel, uint32_t size) {
  EditedSection* info = find_dependent_section(kernel.section, ".nv.info");
  EditedSection* bank = find_dependent_section(kernel.section, ".nv.constant0");
  const auto [start, bank_offset, was_large] = get_parameter_layout(kernel);
  // Constants behind the parameters would be overwritten.
  if (info == nullptr || bank == nullptr || bank->bytes.size() > bank_offset || size > get_parameter_capacity(kernel))
    return std::nullopt;
  const uint32_t total_size = bank_offset - start + size;
  const bool is_large = was_large || total_size > kMaxSmallParameterBytes;

  std::vector<Parameter> parameters = parse_parameters(cubin_.get_section(info->index).bytes);
  std::erase_if(info->attributes, [&](const EditedAttribute& entry) {
    return entry.id == attribute::kParameterBank || entry.id == attribute::kParameterBytes ||
           (entry.id == attribute::kParameter && is_large);
  });
  parameters.push_back({bank_offset - start, size});
  // The compiler lists them from the last to the first.
  auto position = std::ranges::find_if(info->attributes, [](const EditedAttribute& entry) {
    return entry.id == attribute::kParameter || entry.id == attribute::kLargeParameter;
  });
  for (size_t ordinal = is_large == was_large ? parameters.size() - 1 : 0; ordinal < parameters.size(); ++ordinal)
    position = info->attributes.insert(position, make_parameter_attribute(ordinal, parameters[ordinal], is_large));
  // build_cubin() fills in the bank's symbol.
  info->attributes.push_back(make_attribute(attribute::kParameterBytes, static_cast<uint16_t>(total_size)));
  info->attributes.push_back(make_attribute(attribute::kParameterBank, uint32_t{0}, start | total_size << 16));
  bank->bytes.resize(start + total_size);
  return AddedParameter{bank_offset - start, bank_offset};
}

}  // namespace cuwarden::code
