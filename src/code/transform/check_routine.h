// The subroutine that decides whether one access is valid, and records it if not. Each instrumented section has one.
#pragma once

#include "code/sass/assembler.h"

namespace cuwarden::code {

// Its registers are consecutive, starting with an even one. It preserves the predicates.
struct RoutineRegisters {
  static constexpr unsigned kCount = 10;

  Register first = 0;
  std::array<Register, 2> predicates{};

  // Inputs.
  Register get_address() const { return first; }  // a pair
  Register get_site_word() const { return first + 8; }
  Register get_return_offset() const { return first + 6; }

  // On return, these two pairs hold the beginning and the end of a range without poison, usually the one around
  // the address. The range is empty if the source's buffer is certain.
  Register get_value() const { return first + 2; }    // a pair
  Register get_pointer() const { return first + 4; }  // a pair

  // Temporaries.
  Register get_step() const { return first + 7; }  // the upper half of the return offset
  Register get_saved_predicates() const { return first + 9; }

  bool contains(Register reg) const { return reg >= first && reg < first + kCount; }
};

// Those that have a label are emitted.
struct RoutineEntries {
  std::optional<Label> bounds;
  // The access is invalid if it would load the fill pattern. The first takes a generic address.
  std::optional<Label> global_pattern, shared_pattern;
  // The access is invalid if the address, as a signed number, needs more than 32 bits and is positive.
  std::optional<Label> large_value;
  bool has_generic_accesses = false;
};

inline Label request_entry(std::optional<Label>& entry) { return entry ? *entry : entry.emplace(); }

// `parameters_offset` locates ProbeParameters in constant bank 0. Every branch is taken by all active lanes or none.
void emit_check_routine(Assembler& assembler, const RoutineRegisters& registers, uint32_t parameters_offset,
                        const RoutineEntries& entries);

}  // namespace cuwarden::code
