// The opcode table, which the decoder, the encoder and the register analysis share.
#pragma once

#include "code/sass/instruction.h"

namespace cuwarden::code {

enum Datapath : uint8_t {
  kPerThread,
  kToUniform,   // reads a thread's registers and writes a uniform one
  kAllUniform,  // every register and predicate is uniform
};

struct OpcodeInfo {
  uint16_t opcode = 0;
  std::string_view mnemonic;
  Op op = Op::unknown;
  uint8_t register_count = 0;   // registers that it may write, starting with the one at bit 16
  uint8_t predicate_count = 0;  // predicates that it writes, at bits 81 and 84
  Datapath datapath = kPerThread;
};

// `opcode` is an instruction's lowest 9 bits. The result has Op::unknown if the table lacks it.
const OpcodeInfo& get_opcode_info(unsigned opcode, int sm);

// These write up to two registers at bit 64 too, and read up to four at each of bits 24 and 32.
constexpr bool is_texture_fetch(unsigned opcode) { return opcode >= 0x160 && opcode <= 0x16d; }

// The first opcode with that mnemonic, which must be in the table.
unsigned find_opcode(std::string_view mnemonic);

}  // namespace cuwarden::code
