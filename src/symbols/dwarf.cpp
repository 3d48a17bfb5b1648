#include "symbols/dwarf.h"

#include <dwarf.h>

#include <algorithm>
#include <filesystem>

#include "symbols/demangle.h"

namespace cuwarden::symbols {
namespace {

const char* get_string_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  return dwarf_formstring(dwarf_attr_integrate(&die, name, &attribute));
}

Dwarf_Word get_integer_attribute(Dwarf_Die& die, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &value);
  return value;
}

std::string get_die_function_name(Dwarf_Die& function) {
  for (const unsigned kind : {DW_AT_linkage_name, DW_AT_MIPS_linkage_name, DW_AT_name}) {
    if (const char* name = get_string_attribute(function, kind)) return get_function_name(name);
  }
  return {};
}

std::string resolve_source_path(Dwarf_Die& unit, const char* file) {
  if (file == nullptr) return {};
  const char* compilation_directory = get_string_attribute(unit, DW_AT_comp_dir);
  return (std::filesystem::path(compilation_directory != nullptr ? compilation_directory : "") / file)
      .lexically_normal();
}

bool enter_child_scope(Dwarf_Die& scope, uint64_t address) {
  Dwarf_Die child;
  for (int status = dwarf_child(&scope, &child); status == 0; status = dwarf_siblingof(&child, &child)) {
    if (dwarf_haspc(&child, address) <= 0) continue;
    scope = child;
    return true;
  }
  return false;
}

}  // namespace

DebugInfo::DebugInfo(Elf* elf)
    : dwarf_(elf != nullptr ? dwarf_begin_elf(elf, DWARF_C_READ, nullptr) : nullptr, dwarf_end) {
  Dwarf_Die die;
  for (Dwarf_CU* unit = nullptr; dwarf_get_units(dwarf_.get(), unit, &unit, nullptr, nullptr, &die, nullptr) == 0;) {
    const size_t previous_count = units_.size();
    add_extents(units_, &die);
    // nvcc emits no address range for a compilation unit.
    if (units_.size() == previous_count && elf64_getehdr(elf) != nullptr && elf64_getehdr(elf)->e_machine == EM_CUDA) {
      Dwarf_Die child;
      for (int status = dwarf_child(&die, &child); status == 0; status = dwarf_siblingof(&child, &child)) {
        add_extents(units_, &child);
      }
      for (size_t index = previous_count; index < units_.size(); ++index) units_[index].die = die;
    }
  }
}

void DebugInfo::add_extents(Extents& extents, Dwarf_Die* die) {
  Dwarf_Addr base = 0, start = 0, end = 0;
  for (ptrdiff_t offset = 0; (offset = dwarf_ranges(die, offset, &base, &start, &end)) > 0;) {
    if (start != 0) extents.push_back({start, end, *die});  // code at 0 was discarded, or never loaded
  }
}

std::optional<Dwarf_Die> DebugInfo::find_innermost_die(const Extents& extents, uint64_t address) {
  // The last match is the innermost.
  const auto found = std::find_if(extents.rbegin(), extents.rend(), [&](const Extent& extent) {
    return extent.start <= address && address < extent.end;
  });
  return found != extents.rend() ? std::optional(found->die) : std::nullopt;
}

std::optional<Frame> DebugInfo::find_line(uint64_t address) const {
  auto unit = find_innermost_die(units_, address);
  Dwarf_Line* row = unit ? dwarf_getsrc_die(&*unit, address) : nullptr;
  int line = 0;
  if (row == nullptr || dwarf_lineno(row, &line) != 0) return std::nullopt;
  return Frame{.file = resolve_source_path(*unit, dwarf_linesrc(row, nullptr, nullptr)),
               .line = static_cast<uint32_t>(line)};
}

std::vector<Frame> DebugInfo::resolve_frames(uint64_t address, Frame innermost) {
  auto unit = find_innermost_die(units_, address);
  if (!unit) return {innermost};
  const auto [functions, is_first_use] = functions_.try_emplace(dwarf_dieoffset(&*unit));
  const auto collect_extents = [](Dwarf_Die* function, void* extents) -> int {
    add_extents(*static_cast<Extents*>(extents), function);
    return DWARF_CB_OK;
  };
  if (is_first_use) dwarf_getfuncs(&*unit, collect_extents, &functions->second, 0);
  auto scope = find_innermost_die(functions->second, address);
  if (!scope) return {innermost};

  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(&*unit, &files, nullptr);
  std::vector<Frame> frames;
  std::string function = innermost.function.empty() ? get_die_function_name(*scope) : innermost.function;
  while (enter_child_scope(*scope, address)) {
    if (dwarf_tag(&*scope) != DW_TAG_inlined_subroutine) continue;
    const char* file = dwarf_filesrc(files, get_integer_attribute(*scope, DW_AT_call_file), nullptr, nullptr);
    frames.push_back({function, resolve_source_path(*unit, file),
                      static_cast<uint32_t>(get_integer_attribute(*scope, DW_AT_call_line))});
    function = get_die_function_name(*scope);
  }
  innermost.function = function;
  frames.push_back(innermost);
  std::ranges::reverse(frames);
  return frames;
}

}  // namespace cuwarden::symbols
