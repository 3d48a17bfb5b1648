// Lines and inlined calls from .debug_info, for both GPU and host code.
#pragma once

#include <elfutils/libdw.h>

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "symbols/frame.h"

namespace cuwarden::symbols {

struct ElfDeleter {
  void operator()(Elf* elf) const { elf_end(elf); }
};
using ElfHandle = std::unique_ptr<Elf, ElfDeleter>;

class DebugInfo {
 public:
  explicit DebugInfo(Elf* elf);  // `elf` may be null, or lack debug information

  bool empty() const { return units_.empty(); }

  std::optional<Frame> find_line(uint64_t address) const;

  // Returns `innermost`, which has the line of `address`, followed by the call sites of the inlined functions.
  std::vector<Frame> resolve_frames(uint64_t address, Frame innermost);

 private:
  struct Extent {
    uint64_t start = 0;
    uint64_t end = 0;
    Dwarf_Die die{};
  };
  using Extents = std::vector<Extent>;
  static void add_extents(Extents& extents, Dwarf_Die* die);
  static std::optional<Dwarf_Die> find_innermost_die(const Extents& extents, uint64_t address);

  std::unique_ptr<Dwarf, decltype(&dwarf_end)> dwarf_;
  Extents units_;                           // clang emits no .debug_aranges, so the ranges are indexed here
  std::map<Dwarf_Off, Extents> functions_;  // cached per compilation unit
};

}  // namespace cuwarden::symbols
