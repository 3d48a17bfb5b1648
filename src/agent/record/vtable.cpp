#include "agent/record/vtable.h"

#include <dlfcn.h>

#include <fstream>
#include <map>
#include <vector>

#include "code/container/elf.h"

namespace cuwarden::agent {
namespace {

constexpr size_t kVtableHeaderEntries = 2;  // the offset to the object's top, and its type

std::vector<std::byte> read_file(const char* path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  std::vector<std::byte> bytes(std::max<std::streamoff>(file.tellg(), 0));
  file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
  return bytes;
}

}  // namespace

void** build_overridden_vtable(void* object, std::span<const Override> overrides) {
  void** const table = *static_cast<void***>(object) - kVtableHeaderEntries;
  Dl_info library{};
  if (dladdr(static_cast<void*>(table), &library) == 0) return nullptr;
  const std::vector<std::byte> file = read_file(library.dli_fname);
  const std::optional<code::Elf> elf = code::Elf::parse_image(file);
  const std::optional<code::Section> symbols = elf ? elf->find_section(".symtab") : std::nullopt;
  if (!symbols) return nullptr;

  const Bytes names = elf->get_section(symbols->header.sh_link).bytes;
  std::map<std::string_view, void*> functions;
  std::vector<void*> copy;
  for (size_t offset = 0; offset < symbols->bytes.size(); offset += sizeof(Elf64_Sym)) {
    const auto symbol = code::read_value<Elf64_Sym>(symbols->bytes, offset);
    void* const address = static_cast<char*>(library.dli_fbase) + symbol.st_value;
    functions[code::get_string_at(names, symbol.st_name)] = address;
    if (address == static_cast<void*>(table) && symbol.st_size != 0) {
      const size_t entries = symbol.st_size / sizeof(void*);
      copy.assign(table, table + entries);
    }
  }

  for (const Override& entry : overrides) {
    const auto slot = std::ranges::find(copy, functions[entry.symbol]);
    const bool is_missing = functions[entry.symbol] == nullptr || slot == copy.end();
    if (is_missing && entry.is_optional) continue;
    if (is_missing) return nullptr;
    std::memcpy(entry.original, static_cast<void*>(&*slot), sizeof(void*));
    if (entry.replacement != nullptr) *slot = entry.replacement;
  }
  return (new std::vector<void*>(std::move(copy)))->data() + kVtableHeaderEntries;
}

}  // namespace cuwarden::agent
