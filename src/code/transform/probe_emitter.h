// What all kinds of probe share: scratch registers, a test that seldom fails, and calls of the check routine.
#pragma once

#include "code/transform/check_plan.h"
#include "code/transform/check_routine.h"

namespace cuwarden::code {

// What one section's probes may use.
struct ProbeResources {
  RoutineRegisters routine;
  RegisterSet unused_registers;          // by the whole kernel. If they do not include the routine's, those are spilled
  RegisterSet scratch_registers;         // that exist throughout the kernel, and may be used where they are free
  bool reallocates_registers = false;    // with setmaxnreg, so that more registers exist in parts of the code
  bool is_stack_pointer_unused = false;  // R1 is then among `unused_registers`, and a spill loads it
  Register spill_base = kStackPointer;   // a uniform register, which a spill loads, if the code has another use for R1
  Register uniform_quad = kZeroRegister;  // from sm_100 on, comparisons need four unused uniform registers
  std::vector<Register> cache_quads;      // the first of four unused uniform registers, for each of `cache_ranges`
  std::vector<GroupRange> cache_ranges;
  uint32_t parameters_offset = 0;  // of ProbeParameters, in constant bank 0
  uint32_t ranges_offset = 0;
  uint32_t stack_size = 0;

  bool is_spill_base_loaded() const { return is_stack_pointer_unused || spill_base != kStackPointer; }
  bool needs_spills() const { return !unused_registers[routine.first]; }
};

inline constexpr uint32_t kSpillSize = 48;  // bytes below the stack pointer

// The offset in constant bank 0 of the stack pointer's initial value.
constexpr uint32_t get_stack_top_offset(int sm) { return sm < 100 ? 0x28 : 0x37c; }

inline bool is_global(const MemoryOperand& memory) { return memory.space <= AddressSpace::global; }

// Whether the address, apart from its offset, is in `base` alone.
bool has_plain_base(const MemoryOperand& memory);

// Computes the address without its offset into `destination`, which is a pair for a global one. Uses no predicate.
void emit_base_address(Assembler& assembler, Register destination, const MemoryOperand& memory);

// The code of one probe. `resources` must outlive it.
class ProbeEmitter {
 public:
  using Emit = std::function<void(Assembler&)>;

  // For a probe before instruction `index`.
  ProbeEmitter(const CodeEditor& editor, size_t index, const ProbeResources& resources);

  // Returns the first of `count` consecutive free registers. It is a multiple of `count`.
  std::optional<Register> allocate_registers(unsigned count);
  // Takes free predicates, and then live ones other than `guards`, which need a register to be saved in.
  bool allocate_predicates(unsigned count, const RegisterSet& guards);
  Register get_predicate(unsigned index) const { return predicates_[index]; }

  // `emit_test` sets the first predicate. If that is true in any lane, `emit_failure` runs in `cold_code`.
  void emit_branching_test(Assembler& trampoline, Assembler& cold_code, const Emit& emit_test,
                           const Emit& emit_failure) const;
  // The same within the cold code: `emit_failure` follows the test, which skips it if it passes.
  void emit_skipping_test(Assembler& assembler, const Emit& emit_test, const Emit& emit_failure) const;
  // Makes the first predicate false.
  void emit_predicate_reset(Assembler& assembler) const;

  // Spills the routine's registers around `emit_calls`, in which the methods below may be used.
  void emit_call_scope(Assembler& assembler, const Emit& emit_calls) const;
  // Returns where the kernel's register, or pair, now is. It may be loaded into `temporary`.
  Register emit_operand_load(Assembler& assembler, Register reg, unsigned width, Register temporary) const;
  // Sets the routine's address. One in shared memory keeps the block's rank.
  void emit_address(Assembler& assembler, const MemoryOperand& memory) const;
  // `source` is that field of the SiteWord.
  void emit_call(Assembler& assembler, const Label& entry, const PlannedAccess& access, uint32_t source) const;

 private:
  void emit_predicate_save(Assembler& assembler) const;
  void emit_predicate_restore(Assembler& assembler) const;
  int32_t get_spill_offset(Register reg) const;

  const ProbeResources* resources_;
  bool has_matrix_instructions_;
  RegisterSet free_, unallocated_, pending_writes_;
  std::vector<Register> predicates_;
  Register predicate_backup_ = kZeroRegister;
  unsigned backup_mask_ = 0;
};

}  // namespace cuwarden::code
