#include "symbols/gpu_symbolizer.h"

#include <gelf.h>

#include "symbols/demangle.h"
#include "symbols/dwarf.h"
#include "symbols/line_table.h"

namespace cuwarden::symbols {
namespace {

ElfHandle open_elf_in_memory(std::vector<std::byte>& image) {
  elf_version(EV_CURRENT);
  return ElfHandle(elf_memory(reinterpret_cast<char*>(image.data()), image.size()));
}

std::string_view find_section_bytes(Elf* elf, std::string_view section_name) {
  size_t string_table_index = 0;
  if (elf_getshdrstrndx(elf, &string_table_index) != 0) return {};
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header;
    const char* name =
        gelf_getshdr(section, &header) != nullptr ? elf_strptr(elf, string_table_index, header.sh_name) : nullptr;
    if (name == nullptr || name != section_name) continue;
    const Elf_Data* data = elf_rawdata(section, nullptr);
    if (data != nullptr && data->d_buf != nullptr) return {static_cast<const char*>(data->d_buf), data->d_size};
  }
  return {};
}

}  // namespace

struct GpuSymbolizer::DebugTables {
  std::vector<std::byte> image;  // libelf needs it aligned and writable
  ElfHandle elf = open_elf_in_memory(image);
  LineTable lines{find_section_bytes(elf.get(), ".debug_line"), find_section_bytes(elf.get(), ".debug_str")};
  DebugInfo debug{elf.get()};
};

GpuSymbolizer::GpuSymbolizer(std::span<const std::byte> cubin)
    : tables_(new DebugTables{{cubin.begin(), cubin.end()}}) {}

GpuSymbolizer::~GpuSymbolizer() = default;

std::vector<Frame> GpuSymbolizer::resolve_frames(uint64_t address, std::string_view symbol) {
  std::vector<Frame> frames = tables_->lines.resolve_frames(address);
  if (frames.empty()) return {{.function = get_function_name(symbol)}};
  frames.back().function = get_function_name(symbol);
  // -lineinfo describes inlining in the line table, and -G in .debug_info.
  return frames.size() > 1 ? frames : tables_->debug.resolve_frames(address, frames[0]);
}

}  // namespace cuwarden::symbols
