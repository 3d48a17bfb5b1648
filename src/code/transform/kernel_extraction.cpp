#include "code/transform/kernel_extraction.h"

namespace cuwarden::code {
namespace {

// nvdisasm prints these with the prefix R_CUDA_. The halves are an instruction's 32-bit immediate.
constexpr uint32_t kAddress64 = 2, kGenericAddress64 = 4, kLowHalf = 56, kHighHalf = 57;
constexpr uint8_t kKernelFlag = 0x10;  // in st_other

// A dump needs the line table, but each copy would hold that of the whole module.
constexpr size_t kMaxLineTableSize = 1 << 20;

bool is_module_wide_section(const Cubin& cubin, const Section& section) {
  const std::string_view name = cubin.get_section_name(section);
  if (name == ".debug_line" || name == ".debug_str") return section.bytes.size() <= kMaxLineTableSize;
  // The driver unwinds the frames of a debug build with it.
  if (name == ".debug_frame") return section.bytes.size() <= kMaxLineTableSize && cubin.find_section(".debug_info");
  constexpr std::string_view kNames[] = {".shstrtab",     ".strtab",        ".symtab",
                                         ".nv.info",      ".nv.compat",     ".nv.callgraph",
                                         ".nv.constant3", ".nv.rel.action", ".nv.constant4"};
  return std::ranges::contains(kNames, name) || name.starts_with(".note.") || name.starts_with(".nv.shared.reserved");
}

// The compiler's names for string literals, of which the copy can have its own.
bool is_literal_name(std::string_view name) { return name.starts_with("$str") || name.starts_with("__unnamed_"); }

class KernelExtractor {
 public:
  KernelExtractor(CubinEditor& editor, const VariableResolver& resolve_variable)
      : editor_(editor), cubin_(editor.get_cubin()), resolve_variable_(resolve_variable) {}

  std::expected<ExtractedKernel, RewriteError> extract_sections(const Function& kernel) {
    for (uint32_t index = 1; index < cubin_.get_section_count(); ++index) {
      if (is_module_wide_section(cubin_, cubin_.get_section(index))) editor_.add_section(index);
    }
    add_code_section(kernel.section);

    std::set<uint32_t> visited;
    for (size_t visited_count = SIZE_MAX; visited_count != visited.size();) {
      visited_count = visited.size();
      for (auto& [index, section] : editor_.get_sections()) {
        if (!visited.insert(index).second || section.name.contains(".debug_")) continue;
        std::erase_if(section.relocations,
                      [&](const Relocation& relocation) { return apply_relocation(section, relocation); });
      }
    }
    if (literal_section_ != 0) add_literal_section();
    if (error_) return std::unexpected(*error_);
    return std::move(result_);
  }

 private:
  void add_code_section(uint32_t index) {
    if (editor_.get_sections().contains(index)) return;
    editor_.add_section(index);
    result_.code_sections.push_back(index);
  }

  // Without its relocations, which initialize pointers in variables that the copy does not use.
  void add_literal_section() {
    editor_.add_section(literal_section_);
    while (const EditedSection* relocations = editor_.find_dependent_section(literal_section_, ".rel"))
      editor_.remove_section(relocations->index);
  }

  // Returns true if the relocation is no longer needed.
  bool apply_relocation(const EditedSection& relocations, const Relocation& relocation) {
    // Hand-written kernels come in relocatable files, but need no linking. One relocation marks their shared memory.
    if (cubin_.get_header().e_type == ET_REL && !relocations.name.starts_with(".rela.nv.shared."))
      error_ = RewriteError::unsupported_format;
    const Elf64_Sym symbol = cubin_.get_symbol(relocation.symbol);
    const uint32_t target = relocations.header.sh_info;
    const bool is_address = relocation.type == kAddress64 || relocation.type == kGenericAddress64 ||
                            relocation.type == kLowHalf || relocation.type == kHighHalf;
    if (symbol.st_shndx == SHN_UNDEF) return false;
    const Section section = cubin_.get_section(symbol.st_shndx);
    if ((section.header.sh_flags & SHF_EXECINSTR) != 0) {
      const bool is_own_code = section.index == target || section.index == cubin_.get_section(target).header.sh_info;
      if (!is_own_code && (is_address || (symbol.st_other & kKernelFlag) != 0))
        error_ = RewriteError::function_addresses;
      if (!error_) add_code_section(section.index);
      return false;
    }
    const std::string_view section_name = cubin_.get_section_name(section);
    if (section_name.starts_with(".nv.global") || (section_name == ".nv.constant3" && is_address)) {
      if (is_address)
        return bind_variable(editor_.get_sections()[target], relocation, symbol, relocations.header.sh_type == SHT_REL);
      error_ = RewriteError::unsupported_format;
    } else if (!editor_.get_sections().contains(section.index)) {
      error_ = RewriteError::unsupported_format;
    }
    return false;
  }

  bool bind_variable(EditedSection& target, const Relocation& relocation, const Elf64_Sym& symbol,
                     bool has_stored_addend) {
    const std::string_view name = cubin_.get_symbol_name(symbol);
    const std::optional<uint64_t> address = resolve_variable_(name);
    if (!address) {
      if (is_literal_name(name)) {
        literal_section_ = symbol.st_shndx;
      } else {
        error_ = RewriteError::unresolved_variable;
      }
      return false;
    }
    if (relocation.type == kLowHalf || relocation.type == kHighHalf) {
      const uint64_t value = *address + relocation.addend;
      write_value<uint32_t>(target.bytes, relocation.offset + 4, relocation.type == kLowHalf ? value : value >> 32);
    } else {
      const uint64_t addend =
          has_stored_addend ? read_value<uint64_t>(target.bytes, relocation.offset) : relocation.addend;
      write_value(target.bytes, relocation.offset, *address + addend);
      if (target.name == ".nv.constant4")
        result_.bank_variables[relocation.offset] = {name, {*address, *address + symbol.st_size}};
    }
    return true;
  }

  CubinEditor& editor_;
  const Cubin& cubin_;
  const VariableResolver& resolve_variable_;
  ExtractedKernel result_;
  uint32_t literal_section_ = 0;
  std::optional<RewriteError> error_;
};

}  // namespace

std::expected<ExtractedKernel, RewriteError> extract_kernel(CubinEditor& editor, const Function& kernel,
                                                            const VariableResolver& resolve_variable) {
  const Cubin& cubin = editor.get_cubin();
  const bool has_section_names =
      cubin.get_section_name(cubin.get_section(cubin.get_header().e_shstrndx)) == ".shstrtab";
  const uint16_t type = cubin.get_header().e_type;
  if ((type != ET_EXEC && type != ET_REL) || !has_section_names)
    return std::unexpected(RewriteError::unsupported_format);
  return KernelExtractor(editor, resolve_variable).extract_sections(kernel);
}

}  // namespace cuwarden::code
