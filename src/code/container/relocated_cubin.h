// A cubin as stored in a core dump: relocated, with an address for each function that the driver had loaded.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "code/container/cubin.h"

namespace cuwarden::code {

inline constexpr std::string_view kAddressBankSection = ".nv.constant4";  // the addresses of the module's variables

bool is_loaded_code(const Section& section);
bool is_variable(const Cubin& cubin, const Elf64_Sym& symbol);

// Relocation replaces a symbol's section offset with its address, so a string can be looked up only by its size. A size
// that two different strings share maps to an empty string.
std::map<uint64_t, std::string_view> index_strings_by_size(const Cubin& cubin);

// Returns a cubin with only `code_sections`, their parameters, the line tables, the variables and the selected strings.
std::string strip_cubin(const Cubin& cubin, const std::set<uint32_t>& code_sections,
                        const std::function<bool(std::string_view)>& should_keep_string);

}  // namespace cuwarden::code
