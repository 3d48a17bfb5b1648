// Decoder for the machine instructions of sm_75 to sm_120. It covers every memory access, control flow, the integer
// arithmetic of address computations, and the written registers of most other instructions. NVIDIA does not publish the
// encoding, so the tests compare the decoder with nvdisasm. Anything else decodes as Op::unknown.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <string_view>

#include "code/container/elf.h"
#include "code/sass/memory_access.h"

namespace cuwarden::code {

constexpr size_t kInstructionSize = 16;

// All four register files share one numbering: R5 is 5, UR5 is kFirstUniformRegister + 5.
using Register = uint16_t;
constexpr Register kStackPointer = 1;
constexpr Register kZeroRegister = 255;  // RZ and URZ
constexpr Register kFirstUniformRegister = 256;
constexpr Register kFirstPredicate = 512;
constexpr Register kTruePredicate = kFirstPredicate + 7;  // PT and UPT
constexpr Register kFirstUniformPredicate = 520;
constexpr size_t kRegisterCount = 528;
using RegisterSet = std::bitset<kRegisterCount>;

struct Operand {
  enum class Kind : uint8_t { reg, immediate, constant };
  Kind kind = Kind::reg;
  bool negated = false;
  uint8_t bank = 0;
  Register reg = kZeroRegister;
  int64_t value = 0;  // an immediate, or a constant's offset in its bank

  bool operator==(const Operand&) const = default;
};

constexpr Operand kAlways{.reg = kTruePredicate};
constexpr Operand kNever{.negated = true, .reg = kTruePredicate};

// The address is base * scale + uniform + offset. A descriptor register does not contribute, and is omitted.
struct MemoryOperand {
  AccessType access = AccessType::read;
  AddressSpace space = AddressSpace::global;
  uint8_t width = 0;  // bytes per thread
  Register base = kZeroRegister;
  bool wide = false;  // `base` starts a 64-bit pair; in global and generic space `uniform` always does
  uint8_t scale = 1;
  Register uniform = kZeroRegister;
  int32_t offset = 0;
  Operand enabled = kAlways;  // when false, the instruction yields zeros and accesses no memory
  uint8_t bank = 0;           // in constant space
  uint8_t lane_count = 32;    // a matrix takes its row addresses from the first lanes only
  bool is_signed = false;
  bool coherent = false;          // volatile or acquiring: it observes other threads' writes
  bool has_skip_count = false;    // the address's low bits are a count of bytes to skip
  bool accumulates = false;       // an atomic that adds, counts, or keeps a minimum or maximum
  Register data = kZeroRegister;  // the first register that a store or an atomic writes to memory
};

enum class Op : uint8_t {
  unknown,  // may write any register
  other,    // writes `writes`, with values that are not modelled
  memory,
  // Arithmetic, with the names of Instruction's members.
  move,          // b
  special,       // the special register numbered b
  select,        // p ? a : b
  add,           // a + b + c + p + q
  shift_add,     // (c:a << amount) + b + p
  multiply_add,  // a * b + c + p
  shift,         // c:a shifted by b
  logic,         // table(a, b, c), on registers or on predicates
  absolute,      // |b|
  min_max,       // p ? min(a + b, c) : max(a + b, c)
  permute,       // the bytes of c:a that b selects
  compare,       // (a `table` b) `amount` p
  // Control flow. Each takes effect only if both `guard` and p are true.
  branch,
  indirect_branch,
  call,  // with no `target`, to another function
  ret,
  exit,
  trap,
  barrier,    // waits for the block or the cluster
  warp_sync,  // waits for other lanes
  yield,      // typical of a polling loop: yields, sleeps or tests a memory barrier
};

struct Instruction {
  Op op = Op::unknown;
  std::string_view mnemonic;  // "LDG"; empty if unknown
  Operand guard = kAlways;
  RegisterSet writes;  // every register that it may write

  Register destination = kZeroRegister;
  std::array<Register, 2> predicate_results{
      kTruePredicate, kTruePredicate};  // predicate results: carries, or a comparison and its opposite
  Operand a, b, c;
  Operand p = kNever, q = kNever;
  uint8_t amount = 0;  // for a comparison: 0 and, 1 or, 2 xor
  uint8_t table = 0;   // for a comparison, bits for less, equal and greater; for a shift, the kShift flags
  bool is_signed = false;
  bool wide = false;      // the result has 64 bits, as have all inputs but a product's
  bool high = false;      // the result is the upper half
  bool extended = false;  // the upper half of a 64-bit operation: negation is ~, and a comparison falls back on q
  static constexpr uint8_t kShiftRight = 1, kShiftWrap = 2, kShiftLong = 4;

  std::optional<MemoryOperand> memory;
  std::optional<MemoryOperand> copy_target;  // where LDGSTS writes
  std::optional<int64_t> target;             // of a branch or call, in bytes from this instruction
  bool may_fall_through = false;             // a branch that also depends on whether the warp has diverged

  // Returns true if it can observe another thread's write, as a polling loop must.
  bool can_poll() const {
    return memory && destination != kZeroRegister &&
           (memory->coherent || memory->access == AccessType::atomic || memory->space == AddressSpace::shared);
  }
};

constexpr bool can_decode(int sm) { return sm >= 75 && sm <= 129; }

// Decodes the first 16 bytes of `code`. Gives Op::unknown if there are fewer, or if `sm` is unsupported.
Instruction decode_instruction(Bytes code, int sm);

}  // namespace cuwarden::code
