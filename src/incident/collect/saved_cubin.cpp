#include "incident/collect/saved_cubin.h"

#include "base/files.h"
#include "trace/session.h"

namespace cuwarden::incident {
namespace {

uint64_t make_synthetic_address(uint32_t section, uint64_t offset) { return (uint64_t{section} << 32) + offset; }

// The line table has no addresses until the code is loaded. Returns a copy of `cubin` with synthetic addresses.
std::vector<std::byte> relocate_line_table(const code::Cubin& cubin) {
  std::vector<std::byte> image(cubin.get_bytes().begin(), cubin.get_bytes().end());
  const code::Section lines = cubin.find_section(".debug_line").value_or(code::Section{});
  for (const auto& [name, size] :
       {std::pair(".rela.debug_line", sizeof(Elf64_Rela)), std::pair(".rel.debug_line", sizeof(Elf64_Rel))}) {
    const Bytes table = cubin.find_section(name).value_or(code::Section{}).bytes;
    for (size_t offset = 0; offset < table.size(); offset += size) {
      const auto entry = code::read_value<Elf64_Rela>(code::get_subrange(table, offset, size));
      const Elf64_Sym symbol = cubin.get_symbol(ELF64_R_SYM(entry.r_info));
      const Bytes field = code::get_subrange(lines.bytes, entry.r_offset, sizeof(uint64_t));
      if (field.empty() || (cubin.get_section(symbol.st_shndx).header.sh_flags & SHF_EXECINSTR) == 0) continue;
      const uint64_t addend = size == sizeof entry ? entry.r_addend : code::read_value<uint64_t>(field);
      const uint64_t address = make_synthetic_address(symbol.st_shndx, symbol.st_value + addend);
      std::memcpy(&image[field.data() - cubin.get_bytes().data()], &address, sizeof address);
    }
  }
  return image;
}

}  // namespace

SavedCubin::SavedCubin(const fs::path& trace_path, trace::Id kernel) {
  const fs::path path =
      fs::weakly_canonical(trace_path).replace_extension(std::to_string(kernel) + trace::kCubinSuffix);
  if (!fs::exists(path)) return;
  const MappedFile file(path);
  if (const auto original = code::Cubin::parse_image(file.get_bytes())) image_ = relocate_line_table(*original);
  const auto cubin = code::Cubin::parse_image(image_);
  if (!cubin) return;
  functions_ = cubin->list_functions();
  symbolizer_.emplace(image_);
}

std::vector<symbols::Frame> SavedCubin::resolve_frames(uint32_t section, uint64_t offset) {
  if (!symbolizer_) return {};
  // A kernel's range includes its subroutines, so select the function with the highest start address.
  code::Function owner;
  for (const code::Function& function : functions_) {
    if (function.section == section && function.address <= offset && function.address >= owner.address)
      owner = function;
  }
  return symbolizer_->resolve_frames(make_synthetic_address(section, offset), owner.name);
}

}  // namespace cuwarden::incident
