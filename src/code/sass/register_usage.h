// What an instruction does to registers, with each set erring on the side that is safe for liveness.
#pragma once

#include "code/sass/instruction.h"

namespace cuwarden::code {

// R0 to R254.
inline const RegisterSet kThreadRegisters = RegisterSet().set() >> (kRegisterCount - kZeroRegister);

enum class ExecutionUnit : uint8_t {
  fixed_latency,
  queued,            // reads its sources and writes its results late; a scoreboard tells when
  matrix,            // has a fixed latency of several tens of cycles
  warpgroup_matrix,  // uses its registers until a WARPGROUP.DEPBAR
};

struct RegisterUsage {
  RegisterSet reads;  // all that it may read. Of the uniform registers, only those of modelled operands
  RegisterSet kills;  // those that it certainly overwrites, if its guard is true
  ExecutionUnit unit = ExecutionUnit::fixed_latency;
};

// `instruction` is decode_instruction(code, sm).
RegisterUsage decode_register_usage(Bytes code, int sm, const Instruction& instruction);

}  // namespace cuwarden::code
