#include "code/sass/instruction_bits.h"

namespace cuwarden::code {
namespace {

// Widths by the instruction's type field; 0 where it is invalid.
constexpr std::array<uint8_t, 8> kPlainWidths = {1, 1, 2, 2, 4, 8, 16, 16};
constexpr std::array<uint8_t, 8> kOldAtomicWidths = {4, 4, 8, 4, 4, 8, 8, 0};
constexpr std::array<uint8_t, 8> kIntegerAtomicWidths = {4, 4, 8, 8, 16, 0, 0, 0};
constexpr std::array<uint8_t, 16> kFloatAtomicWidths = {4, 8, 16, 4, 8, 16, 0, 0, 0, 4, 8, 16, 4, 8, 16, 8};

bool has_uniform_register(const InstructionBits& bits) { return bits.get_bit(91); }

// A load's enable predicate is encoded as 7 minus its number.
Operand decode_enable_predicate(const InstructionBits& bits, int first_bit) {
  return {.negated = bits.get_bit(first_bit + 3),
          .reg = InstructionBits::get_predicate_register(7 - bits.get_bits(first_bit, 3))};
}

MemoryOperand decode_plain_access(const InstructionBits& bits, AccessType access, AddressSpace space) {
  const unsigned type = bits.get_bits(73, 3);
  MemoryOperand memory{.access = access, .space = space, .width = kPlainWidths[type], .base = bits.get_register(24)};
  memory.offset = static_cast<int32_t>(bits.get_signed_bits(40, 24));
  memory.is_signed = type == 1 || type == 3;
  if (has_uniform_register(bits)) memory.uniform = bits.get_register(access == AccessType::read ? 32 : 64, true);
  return memory;
}

MemoryOperand decode_shared_access(const InstructionBits& bits, AccessType access) {
  MemoryOperand memory = decode_plain_access(bits, access, AddressSpace::shared);
  memory.scale = std::array<uint8_t, 4>{1, 4, 8, 16}[bits.get_bits(78, 2)];
  return memory;
}

MemoryOperand decode_matrix_access(const InstructionBits& bits, AccessType access) {
  MemoryOperand memory = decode_plain_access(bits, access, AddressSpace::shared);
  memory.width = 16;
  memory.lane_count = 8 << bits.get_bits(72, 2);
  return memory;
}

MemoryOperand decode_global_access(const InstructionBits& bits, AccessType access, AddressSpace space,
                                   int wide_bit = 90, int descriptor_bit = 76) {
  MemoryOperand memory = decode_plain_access(bits, access, space);
  memory.wide = bits.get_bit(has_uniform_register(bits) ? wide_bit : 72);
  if (bits.sm >= 80 && bits.get_bit(descriptor_bit)) memory.uniform = kZeroRegister;
  const unsigned order = bits.get_bits(77, 4);
  memory.coherent = bits.sm < 80 ? order >= 8 : order == 5 || order == 7 || order == 8 || order == 10 || order == 12;
  return memory;
}

MemoryOperand decode_load_or_store(const InstructionBits& bits, AccessType access, AddressSpace space) {
  MemoryOperand memory = decode_global_access(bits, access, space);
  if (space == AddressSpace::generic && !has_uniform_register(bits))
    memory.offset = static_cast<int32_t>(bits.get_signed_bits(32, 32));
  if (access == AccessType::read) memory.enabled = decode_enable_predicate(bits, 64);
  return memory;
}

// sm_100 widened the uniform register's field, and moved the bits that it overlaps.
MemoryOperand decode_atomic_access(const InstructionBits& bits, AddressSpace space, bool is_float,
                                   bool has_result = true) {
  const bool has_sm100_layout = bits.sm >= 100;
  const int wide_bit = !has_result ? 90 : has_sm100_layout ? 63 : 70;
  const int descriptor_bit = !has_sm100_layout ? 71 : !has_result ? 81 : is_float ? 90 : 76;
  MemoryOperand memory = decode_global_access(bits, AccessType::atomic, space, wide_bit, descriptor_bit);
  if (wide_bit == 63 && has_uniform_register(bits)) memory.offset = static_cast<int32_t>(bits.get_signed_bits(40, 23));
  const auto& widths = bits.sm < 90 ? kOldAtomicWidths : kIntegerAtomicWidths;
  memory.width = is_float ? kFloatAtomicWidths[bits.get_bits(73, 4)] : widths[bits.get_bits(73, 3)];
  return memory;
}

// ADD, MIN, MAX, INC, DEC and POPC.INC. The other opcodes compare and swap.
bool is_accumulation(const InstructionBits& bits) {
  const unsigned opcode = bits.get_opcode();
  const bool has_short_field = opcode == 0x18e || opcode == 0x1a6 || opcode == 0x1a2 || opcode == 0x1a3;
  const unsigned operation = bits.get_bits(87, has_short_field ? 3 : 4);
  return opcode != 0x18b && opcode != 0x18d && opcode != 0x1a9 &&
         (operation <= 4 || (opcode == 0x18c && operation == (bits.sm < 90 ? 10 : 11)));
}

MemoryOperand decode_256_bit_access(const InstructionBits& bits, AccessType access) {
  MemoryOperand memory = decode_global_access(bits, access, AddressSpace::global, 75);
  memory.width = 32;
  memory.offset = static_cast<int32_t>(bits.get_signed_bits(40, access == AccessType::read ? 17 : 19) * 32);
  if (access == AccessType::read) memory.enabled = decode_enable_predicate(bits, 87);
  return memory;
}

MemoryOperand decode_constant_access(const InstructionBits& bits, Register index, int offset_bits = 16) {
  MemoryOperand memory = decode_plain_access(bits, AccessType::read, AddressSpace::constant);
  memory.base = index < kFirstUniformRegister ? index : kZeroRegister;
  memory.uniform = index < kFirstUniformRegister ? kZeroRegister : index;
  memory.offset = static_cast<int32_t>(bits.get_signed_bits(54 - offset_bits, offset_bits));
  memory.bank = bits.get_bits(54, 5);
  return memory;
}

// LDGSTS. The form determines whether its one uniform register belongs to the source or to the target.
void decode_async_copy(const InstructionBits& bits, Instruction& instruction) {
  const uint8_t width = bits.sm < 100 ? kPlainWidths[bits.get_bits(73, 3)] : 4 << bits.get_bits(74, 2);
  MemoryOperand source{.width = width, .base = bits.get_register(24), .wide = bits.get_bit(bits.sm < 100 ? 70 : 83)};
  source.offset = static_cast<int32_t>(bits.get_signed_bits(32, 12));
  source.enabled = bits.get_predicate(87);
  source.has_skip_count = bits.get_bit(82);
  MemoryOperand target{
      .access = AccessType::write, .space = AddressSpace::shared, .width = width, .base = bits.get_register(16)};
  target.offset = static_cast<int32_t>(bits.get_signed_bits(44, 20));
  if (bits.get_form() == 6) target.uniform = bits.get_register(64, true);
  if (bits.get_form() == 7 && !bits.get_bit(76)) source.uniform = bits.get_register(64, true);
  instruction.memory = source;
  instruction.copy_target = target;
}

}  // namespace

bool decode_memory(const InstructionBits& bits, Instruction& instruction) {
  using enum AccessType;
  std::optional<MemoryOperand>& memory = instruction.memory;
  Register destination = bits.get_register(16);
  unsigned word_count = 0;  // 0: derived from the width
  switch (bits.get_opcode()) {
    case 0x180: memory = decode_load_or_store(bits, read, AddressSpace::generic); break;
    case 0x181: memory = decode_load_or_store(bits, read, AddressSpace::global); break;
    case 0x183: memory = decode_plain_access(bits, read, AddressSpace::local); break;
    case 0x184: memory = decode_shared_access(bits, read); break;
    case 0x185: memory = decode_load_or_store(bits, write, AddressSpace::generic); break;
    case 0x186: memory = decode_load_or_store(bits, write, AddressSpace::global); break;
    case 0x187: memory = decode_plain_access(bits, write, AddressSpace::local); break;
    case 0x188: memory = decode_shared_access(bits, write); break;
    case 0x044: memory = decode_matrix_access(bits, write); break;
    case 0x03b:
      memory = decode_matrix_access(bits, read);
      word_count = memory->lane_count / 8;
      break;
    case 0x17f: memory = decode_256_bit_access(bits, write); break;
    case 0x17e:
      memory = decode_256_bit_access(bits, read);
      add_writes(instruction, bits.get_register(64), word_count = 4);
      break;
    case 0x18a:
    case 0x18b: memory = decode_atomic_access(bits, AddressSpace::generic, false); break;
    case 0x1a2: memory = decode_atomic_access(bits, AddressSpace::generic, true); break;
    case 0x1a8:
    case 0x1a9: memory = decode_atomic_access(bits, AddressSpace::global, false); break;
    case 0x1a3: memory = decode_atomic_access(bits, AddressSpace::global, true); break;
    case 0x18e:
    case 0x1a6:
      memory = decode_atomic_access(bits, AddressSpace::global, bits.get_opcode() == 0x1a6, false);
      destination = kZeroRegister;
      break;
    case 0x18c:
    case 0x18d:
      memory = decode_shared_access(bits, AccessType::atomic);
      memory->width = kIntegerAtomicWidths[bits.get_bits(73, 3)];
      if (bits.get_opcode() == 0x18d && bits.get_form() == 2) {
        destination = kZeroRegister;
        instruction.predicate_results[0] = InstructionBits::get_predicate_register(bits.get_bits(81, 3));
      }
      break;
    case 0x1ae:
      decode_async_copy(bits, instruction);
      destination = kZeroRegister;
      break;
    case 0x182:
      if (has_uniform_register(bits) || bits.get_bits(78, 2) != 0) return false;  // the bank is in a register
      memory = decode_constant_access(bits, bits.get_register(24));
      break;
    default:  // ULDC and LDCU
      if (bits.get_opcode() == 0x0b9 ? has_uniform_register(bits) : bits.get_opcode() == 0x1ac && bits.get_form() != 3)
        return false;
      memory = decode_constant_access(bits, bits.get_opcode() == 0x0b9 ? kZeroRegister : bits.get_register(24, true),
                                      bits.get_opcode() == 0x1ac ? 17 : 16);
      destination = bits.get_register(16, true);
  }
  if (memory->access != read) {
    const bool has_long_offset = bits.get_opcode() == 0x185 && !has_uniform_register(bits);
    memory->data = bits.get_register(has_long_offset ? 64 : 32);
    memory->accumulates = memory->access == atomic && is_accumulation(bits);
  }
  if (memory->access != write) {
    instruction.destination = destination;
    add_writes(instruction, destination, word_count != 0 ? word_count : (memory->width + 3) / 4);
  }
  return memory->width != 0;
}

}  // namespace cuwarden::code
