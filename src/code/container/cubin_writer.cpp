// CubinEditor::build_cubin(): renumbers the sections and symbols, and serializes them.
#include <unordered_map>

#include "code/container/cubin_editor.h"
#include "core/round_up.h"

namespace cuwarden::code {
namespace {

constexpr uint32_t kCallGraphSectionType = SHT_LOPROC + 1;

using SectionMap = std::map<uint32_t, EditedSection>;

uint32_t append_string(Buffer& table, std::string_view text) {
  const size_t offset = table.size();
  std::ranges::copy(std::as_bytes(std::span(text)), std::back_inserter(table));
  table.emplace_back();
  return offset;
}

class CubinWriter {
 public:
  CubinWriter(const Cubin& cubin, const SectionMap& sections) : cubin_(cubin), sections_(sections) {
    for (const auto& [index, section] : sections) section_indices_.emplace(index, section_indices_.size() + 1);
    select_symbols();
  }

  Buffer build_file() {
    Elf64_Ehdr header = cubin_.get_header();
    Buffer names(1);
    std::vector<Elf64_Shdr> headers(1);
    for (const auto& [index, section] : sections_) {
      headers.push_back(section.header);
      headers.back().sh_name = append_string(names, section.name);
    }
    Buffer file(sizeof header);
    for (const auto& [index, section] : sections_) {
      Elf64_Shdr& entry = headers[section_indices_[index]];
      const Buffer content = index == header.e_shstrndx ? names : serialize_section(section);
      const uint64_t alignment = std::clamp<uint64_t>(entry.sh_addralign, 8, kMaxSectionAlignment);
      file.resize(round_up(file.size(), alignment));
      entry.sh_offset = file.size();
      if (entry.sh_type != SHT_NOBITS) entry.sh_size = content.size();
      file.insert(file.end(), content.begin(), content.end());
      renumber_links(entry);
    }
    file.resize(round_up(file.size(), 8));
    header.e_shoff = file.size();
    header.e_shnum = headers.size();
    header.e_shstrndx = section_indices_[header.e_shstrndx];
    header.e_phoff = header.e_phnum = 0;
    write_value(file, 0, header);
    for (const Elf64_Shdr& entry : headers) append_values(file, entry);
    return file;
  }

 private:
  // 0 if the symbol is absent.
  uint32_t get_symbol_index(uint32_t original) const {
    const auto found = symbol_indices_.find(original);
    return found != symbol_indices_.end() ? found->second : 0;
  }

  std::set<uint32_t> list_referenced_symbols() const {
    std::set<uint32_t> symbols;
    for (const auto& [index, section] : sections_) {
      for (const Relocation& relocation : section.relocations) symbols.insert(relocation.symbol);
      for (const EditedAttribute& entry : section.attributes) {
        for (size_t offset = 0; entry.id == attribute::kExternalSymbols && offset < entry.value.size(); offset += 4)
          symbols.insert(read_value<uint32_t>(entry.value, offset));
      }
    }
    return symbols;
  }

  void select_symbols() {
    const std::set<uint32_t> referenced = list_referenced_symbols();
    append_values(symbols_, Elf64_Sym{});
    for (uint32_t index = 1; index < cubin_.get_symbol_count(); ++index) {
      Elf64_Sym symbol = cubin_.get_symbol(index);
      const auto section = sections_.find(symbol.st_shndx);
      if (symbol.st_shndx != SHN_UNDEF && section == sections_.end()) continue;
      const std::string_view name = cubin_.get_symbol_name(symbol);
      if (symbol.st_shndx == SHN_UNDEF && !referenced.contains(index) && !name.starts_with(".nv.")) continue;
      const uint32_t new_index = symbols_.size() / sizeof symbol;
      if (section != sections_.end()) {
        const EditedSection& edited = section->second;
        if (is_whole_code_symbol(symbol)) symbol.st_size = edited.bytes.size();
        if (ELF64_ST_TYPE(symbol.st_info) == STT_SECTION && edited.name.starts_with(".nv.constant0"))
          bank_symbols_[edited.header.sh_info] = new_index;
        symbol.st_shndx = section_indices_[symbol.st_shndx];
      }
      symbol.st_name = append_string(strings_, name);
      if (ELF64_ST_BIND(symbol.st_info) == STB_LOCAL) local_symbol_end_ = new_index + 1;
      symbol_indices_[index] = new_index;
      append_values(symbols_, symbol);
    }
  }

  void renumber_links(Elf64_Shdr& header) {
    const auto get_section_index = [&](uint32_t original) {
      return sections_.contains(original) ? section_indices_[original] : 0;
    };
    header.sh_link = get_section_index(header.sh_link);
    if (header.sh_type == SHT_SYMTAB) {
      header.sh_info = local_symbol_end_;
    } else if ((header.sh_flags & SHF_EXECINSTR) != 0) {
      header.sh_info = (header.sh_info & 0xff000000) | get_symbol_index(header.sh_info & 0xffffff);
    } else if (has_described_section(header)) {
      header.sh_info = get_section_index(header.sh_info);
    }
  }

  Buffer serialize_section(const EditedSection& section) {
    switch (section.header.sh_type) {
      case SHT_SYMTAB: return symbols_;
      case SHT_STRTAB: return strings_;
      case SHT_REL:
      case SHT_RELA: return serialize_relocations(section);
      case kInfoSectionType: return serialize_attributes(section);
      case kCallGraphSectionType: return serialize_call_graph(section.bytes);
      default: return section.bytes;
    }
  }

  Buffer serialize_relocations(const EditedSection& section) const {
    Buffer bytes;
    for (const auto& [offset, symbol, type, addend] : section.relocations) {
      if (symbol != 0 && get_symbol_index(symbol) == 0) continue;
      append_values(bytes, offset, ELF64_R_INFO(get_symbol_index(symbol), type));
      if (section.header.sh_type == SHT_RELA) append_values(bytes, addend);
    }
    return bytes;
  }

  Buffer serialize_attributes(const EditedSection& section) {
    Buffer bytes;
    for (const auto& [id, format, original] : section.attributes) {
      // Each sized attribute of the module starts with a symbol.
      const bool has_symbol = section.header.sh_info == 0 && format == AttributeFormat::sized;
      if (has_symbol && get_symbol_index(read_value<uint32_t>(original)) == 0) continue;
      Buffer value = original;
      const size_t symbols_size = id == attribute::kExternalSymbols ? value.size() : has_symbol ? 4 : 0;
      for (size_t offset = 0; offset < symbols_size; offset += 4)
        write_value(value, offset, get_symbol_index(read_value<uint32_t>(value, offset)));
      if (id == attribute::kParameterBank) write_value(value, 0, bank_symbols_[section.header.sh_info]);
      append_attribute(bytes, {id, value, format});
    }
    return bytes;
  }

  // Pairs of symbols, in parts that each start with 0 and a negative number. The first part has callers and callees.
  // Only the linker needs the others, which describe indirect calls.
  Buffer serialize_call_graph(Bytes graph) const {
    Buffer bytes;
    int32_t part = 0;
    for (size_t offset = 0; offset < graph.size(); offset += 8) {
      const auto [caller, callee] = read_value<std::array<int32_t, 2>>(graph, offset);
      if (caller == 0) {
        append_values(bytes, caller, part = callee);
      } else if (part == -1 && get_symbol_index(caller) != 0 && get_symbol_index(callee) != 0) {
        append_values(bytes, get_symbol_index(caller), get_symbol_index(callee));
      }
    }
    return bytes;
  }

  const Cubin& cubin_;
  const SectionMap& sections_;
  std::unordered_map<uint32_t, uint32_t> section_indices_, symbol_indices_;
  std::unordered_map<uint32_t, uint32_t> bank_symbols_;  // by the original index of the kernel's code
  Buffer symbols_, strings_ = Buffer(1);
  uint32_t local_symbol_end_ = 1;
};

}  // namespace

Buffer CubinEditor::build_cubin() const { return CubinWriter(cubin_, sections_).build_file(); }

}  // namespace cuwarden::code
