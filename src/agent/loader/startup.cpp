// Makes the loaded agent look like the driver that it wraps.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "agent/loader/symbols.h"
#include "agent/runtime/api_call.h"

namespace cuwarden::agent {
namespace {

uintptr_t get_dynamic_entry(const link_map& object, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = object.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// Objects that were loaded together with the agent have been bound to it already.
void clear_weak_references(const dl_phdr_info& object, const std::vector<uintptr_t>& missing_functions) {
  const auto dynamic = std::ranges::find(get_segments(object), PT_DYNAMIC, &Elf64_Phdr::p_type);
  if (dynamic == get_segments(object).end() || (dynamic->p_flags & PF_W) == 0)
    return;  // the loader relocates only those
  const link_map map{.l_ld = reinterpret_cast<Elf64_Dyn*>(object.dlpi_addr + dynamic->p_vaddr)};
  const auto* symbols = reinterpret_cast<const Elf64_Sym*>(get_dynamic_entry(map, DT_SYMTAB));
  const std::span relocations(reinterpret_cast<const Elf64_Rela*>(get_dynamic_entry(map, DT_RELA)),
                              get_dynamic_entry(map, DT_RELASZ) / sizeof(Elf64_Rela));
  for (const Elf64_Rela& relocation : relocations.subspan(get_dynamic_entry(map, DT_RELACOUNT))) {
    const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
    if (symbol.st_shndx != SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) != STB_WEAK) continue;
    uintptr_t& word = *reinterpret_cast<uintptr_t*>(object.dlpi_addr + relocation.r_offset);
    if (std::ranges::count(missing_functions, word) != 0) overwrite_word(object, word, 0);
  }
}

// A program that probes for a function must not find one that this driver lacks.
void hide_missing_functions() {
  std::vector<uintptr_t> missing_functions;
  for (const Hook* hook = last_hook; hook != nullptr; hook = hook->next) {
    if (hook->real == nullptr) missing_functions.push_back(to_address(hook->replacement));
  }
  if (missing_functions.empty()) return;
  dl_phdr_info agent{};
  visit_objects([&](const dl_phdr_info& object) {
    if (contains_address(object, &last_hook)) agent = object;
    clear_weak_references(object, missing_functions);
    return true;
  });
  for (const uintptr_t function : missing_functions) set_symbol_values(agent, reinterpret_cast<void*>(function), 0);
}

// After a redirection by audit.cpp the loader has the agent under the driver's path, which would mislead a debugger.
void correct_loaded_name() {
  const char* session = std::getenv(trace::kSessionVariable);
  Dl_info info;
  link_map* agent = nullptr;
  if (session == nullptr || dladdr1(&last_hook, &info, reinterpret_cast<void**>(&agent), RTLD_DL_LINKMAP) == 0) return;
  if (!std::string_view(agent->l_name).starts_with(session)) {
    agent->l_name = strdup((std::string(session) + '/' + trace::kAgentLink).c_str());
  }
}

}  // namespace

// Every Hook has been constructed by now, whatever the link order, because HOOK_EXPORT gives it an init_priority.
[[gnu::constructor]] static void finish_loading() {
  hide_missing_functions();
  correct_loaded_name();
}

}  // namespace cuwarden::agent
