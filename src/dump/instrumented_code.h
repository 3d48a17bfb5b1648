// Under --sanitize, a variant of each kernel runs: a module of its own, whose code has probes (code_editor.h). This
// converts a dump's positions in such code to those in the original code, so that diagnosis need not know of probes.
#pragma once

#include <set>

#include "code/transform/code_editor.h"
#include "dump/state.h"

namespace cuwarden::dump {

// One loaded code section that has probes. All addresses are GPU addresses.
class InstrumentedSection {
 public:
  InstrumentedSection(const code::Section& text, code::OriginalCode original, int sm);

  uint64_t get_address() const { return text_.header.sh_addr; }
  size_t get_original_size() const { return original_.get_bytes().size(); }
  bool contains(uint64_t address) const { return address - get_address() < text_.bytes.size(); }
  bool is_added_code(uint64_t address) const {
    return contains(address) && address - get_address() >= get_original_size();
  }
  bool is_in_check_routine(uint64_t pc) const { return !original_.find_original_offset(pc - get_address()); }

  // Returns true if `candidate` is the section that this one was built from.
  bool is_variant_of(const code::Section& candidate) const;

  // A fault of a probe's own instruction is not the program's, so its PC is returned unchanged.
  uint64_t restore_error_pc(uint64_t pc) const;

  // Restores the PC, and sets `overwritten_registers`. A PC in the check routine is left unchanged unless the lane has
  // registers, which hold the return address.
  void restore_lane(Lane& lane);

 private:
  // The registers that may not hold the program's values, around one instruction of the original code.
  struct OverwrittenRegisters {
    code::RegisterSet before_probe, in_probe, after_probe;
  };
  void compute_overwritten_registers();

  code::Section text_;
  code::OriginalCode original_;
  int sm_;
  std::optional<code::Register> return_register_;  // of the check routine
  std::vector<OverwrittenRegisters> overwritten_;  // by instruction index; empty until needed
};

class InstrumentedCode {
 public:
  // Finds the sections of `cubins` that have probes and contain any of `addresses`.
  InstrumentedCode(std::span<const code::Cubin> cubins, const std::set<uint64_t>& addresses, int sm);

  bool is_in_check_routine(const Warp& warp);  // true if any lane is
  void restore_error_pc(std::optional<uint64_t>& pc);
  void restore_lanes(Warp& warp);

  // A variant may lack its line table, and always lacks its module's variables and .debug_info. If the dump has the
  // original function, this adds the corresponding addresses in it, so that add_functions() reads its cubin too.
  void add_original_addresses(std::set<uint64_t>& addresses) const;

  // Call after add_functions(). Copies the originals' frames to the variants, and removes the added parameter.
  void restore_functions(Device& device) const;

 private:
  InstrumentedSection* find_section(uint64_t address);

  std::vector<InstrumentedSection> sections_;
  std::map<size_t, uint64_t> original_addresses_;  // by index in `sections_`
};

}  // namespace cuwarden::dump
