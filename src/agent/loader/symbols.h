// Edits to the dynamic symbol tables and data of loaded objects.
#pragma once

#include <link.h>

#include <span>

namespace cuwarden::agent {

inline std::span<const Elf64_Phdr> get_segments(const dl_phdr_info& object) {
  return {object.dlpi_phdr, object.dlpi_phnum};
}

bool contains_address(const dl_phdr_info& object, const void* address);

// Stores `value` in `word`, which lies in `object` and may be read-only. False if the system forbids that.
bool overwrite_word(const dl_phdr_info& object, uintptr_t& word, uintptr_t value);

// Sets the value of every symbol that `object` exports at `address`. The loader ignores a symbol whose value is 0.
bool set_symbol_values(const dl_phdr_info& object, const void* address, uintptr_t value);

// Stops at the first object for which `visit` is false, and returns whether there was none.
template <class Visit>
bool visit_objects(Visit visit) {
  const auto call_visitor = [](dl_phdr_info* object, size_t, void* data) {
    return (*static_cast<Visit*>(data))(*object) ? 0 : 1;
  };
  return dl_iterate_phdr(call_visitor, &visit) == 0;
}

}  // namespace cuwarden::agent
