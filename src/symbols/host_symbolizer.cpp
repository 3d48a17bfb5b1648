#include "symbols/host_symbolizer.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>

#include <format>

#include "base/files.h"
#include "symbols/demangle.h"
#include "symbols/dwarf.h"

namespace cuwarden::symbols {

struct ElfFile {
  Fd fd{-1};
  ElfHandle elf;  // null if the file is missing
};

namespace {

ElfFile open_elf_file(const fs::path& path) {
  elf_version(EV_CURRENT);
  Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  ElfHandle elf(fd ? elf_begin(fd.get(), ELF_C_READ_MMAP, nullptr) : nullptr);
  return {std::move(fd), std::move(elf)};
}

std::string get_build_id(Elf* elf) {
  const void* bytes = nullptr;
  const ssize_t size = elf != nullptr ? dwelf_elf_gnu_build_id(elf, &bytes) : 0;
  std::string hex;
  for (ssize_t index = 0; index < size; ++index)
    hex += std::format("{:02x}", static_cast<const uint8_t*>(bytes)[index]);
  return hex;
}

// Searches the same paths as gdb.
ElfFile open_separate_debug_file(const fs::path& path, Elf* elf) {
  const std::string id = get_build_id(elf);
  if (id.size() < 4) return {};
  std::vector<fs::path> candidate_paths = {
      std::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2))};
  GElf_Word checksum = 0;
  if (const char* link = dwelf_elf_gnu_debuglink(elf, &checksum)) {
    candidate_paths.insert(candidate_paths.end(), {path.parent_path() / link, path.parent_path() / ".debug" / link});
  }
  for (const fs::path& candidate_path : candidate_paths) {
    if (ElfFile image = open_elf_file(candidate_path); get_build_id(image.elf.get()) == id) return image;
  }
  return {};
}

// A report resolves a few dozen addresses, and a linear scan for each is faster than sorting libtorch's symbols once.
const char* find_enclosing_symbol(Elf* elf, uint64_t address) {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    const Elf64_Shdr* header = elf64_getshdr(section);
    if (header == nullptr || (header->sh_type != SHT_SYMTAB && header->sh_type != SHT_DYNSYM)) continue;
    const Elf_Data* data = elf_getdata(section, nullptr);
    if (data == nullptr) continue;
    for (const Elf64_Sym& symbol : std::span(static_cast<Elf64_Sym*>(data->d_buf), data->d_size / sizeof(Elf64_Sym))) {
      if (address - symbol.st_value < symbol.st_size && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC) {
        return elf_strptr(elf, header->sh_link, symbol.st_name);
      }
    }
  }
  return nullptr;
}

}  // namespace

class HostSymbolizer::ObjectFile {
 public:
  explicit ObjectFile(const fs::path& path) : image_(open_elf_file(path)), debug_(image_.elf.get()) {
    if (!debug_.empty()) return;
    debug_file_ = open_separate_debug_file(path, image_.elf.get());
    debug_ = DebugInfo(debug_file_.elf.get());
  }

  const std::vector<Frame>& resolve_frames(uint64_t address) {
    const auto [cache_entry, is_first_use] = frame_cache_.try_emplace(address);
    if (!is_first_use) return cache_entry->second;
    Frame innermost = debug_.find_line(address).value_or(Frame{});
    const char* symbol = find_enclosing_symbol(image_.elf.get(), address);
    if (symbol == nullptr) symbol = find_enclosing_symbol(debug_file_.elf.get(), address);
    if (symbol != nullptr) innermost.function = get_function_name(symbol);
    if (innermost != Frame{}) cache_entry->second = debug_.resolve_frames(address, innermost);
    return cache_entry->second;
  }

 private:
  ElfFile image_;
  ElfFile debug_file_;
  DebugInfo debug_;
  std::map<uint64_t, std::vector<Frame>> frame_cache_;
};

HostSymbolizer::HostSymbolizer() = default;
HostSymbolizer::~HostSymbolizer() = default;

std::vector<Frame> HostSymbolizer::resolve_frames(const fs::path& file, uint64_t address) {
  std::unique_ptr<ObjectFile>& object_file = files_[file];
  if (!object_file) object_file = std::make_unique<ObjectFile>(file);
  return object_file->resolve_frames(address);
}

}  // namespace cuwarden::symbols
