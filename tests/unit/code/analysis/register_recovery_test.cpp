#include "code/analysis/register_recovery.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <format>
#include <random>

#include "fixtures/code/address_formulas.h"
#include "unit/code/analysis/test_kernel.h"

namespace cuwarden::code {
namespace {

// The host's compiler is the oracle for what each instruction computes.
TEST(RecoverRegisters, ComputesSameAddressAsHostCode) {
  for (const int sm : kArchitectures) {
    for (int formula_index = 0; formula_index < kFormulaCount; ++formula_index) {
      const TestKernel kernel(sm, std::format("formula_{}", formula_index), 1);
      const auto property = [&](uint64_t base, int64_t big, int32_t a, int32_t b, int16_t small, uint16_t block) {
        const FormulaArguments arguments{base, big, a, b, small};
        const uint32_t thread = base % kBlockSize;
        const RecoveredRegisters recovered =
            kernel.recover_registers_at(get_object_bytes(arguments), block, thread, kernel.access + 1);
        RC_ASSERT(recovered.executed == RecoveredRegisters::Executed::yes);
        const auto address = compute_address(*kernel.graph[kernel.access].memory, recovered.deduced);
        RC_ASSERT(address.has_value());
        RC_ASSERT(*address == evaluate_formula(formula_index, arguments, block * kBlockSize + thread));
      };
      const auto result = rc::detail::checkTestable(property);
      EXPECT_TRUE(result.is<rc::detail::SuccessResult>())
          << "sm_" << sm << " formula " << formula_index << ": " << result;
    }
  }
}

TEST(RecoverRegisters, Detects32BitOverflow) {
  for (const int sm : kArchitectures) {
    const TestKernel kernel(sm, "formula_0", 1);
    const auto find_overflows = [&](int32_t a) {
      return kernel.recover_registers_at(get_object_bytes(FormulaArguments{.a = a, .b = -9}), 0, 3, kernel.access + 1)
          .overflows;
    };
    EXPECT_THAT(find_overflows(1'000'000'000), ::testing::Contains(2'999'999'991U)) << sm;
    EXPECT_THAT(find_overflows(-5), ::testing::IsEmpty()) << sm;
  }
}

TEST(RecoverRegisters, IdentifiesThreadsThatSkippedTheInstruction) {
  for (const int sm : kArchitectures) {
    const TestKernel kernel(sm, "guarded", 2);
    size_t end = kernel.access;
    while (kernel.graph[end].op != Op::exit) ++end;
    const std::array<uint64_t, 3> parameters = {64, 0x7f0000000000, 5};
    const RecoveredRegisters inside = kernel.recover_registers_at(get_object_bytes(parameters), 0, 4, end);
    EXPECT_EQ(inside.executed, RecoveredRegisters::Executed::yes) << sm;
    EXPECT_EQ(compute_address(*kernel.graph[kernel.access].memory, inside.deduced), 0x7f0000000048) << sm;
    EXPECT_EQ(kernel.recover_registers_at(get_object_bytes(parameters), 0, 5, end).executed,
              RecoveredRegisters::Executed::no)
        << sm;
    EXPECT_EQ(kernel.recover_registers_at(get_object_bytes(parameters), 0, 4, 1).executed,
              RecoveredRegisters::Executed::no)
        << sm;
  }
}

TEST(RecoverRegisters, InvalidatesOverwrittenRegister) {
  for (const int sm : kArchitectures) {
    const TestKernel kernel(sm, "gather", 2);
    RegisterFile registers;
    for (Register reg = 0; reg < 32; ++reg) registers.set_value(reg, 7);
    const std::array<uint64_t, 3> parameters{};
    const RecoveredRegisters recovered =
        kernel.recover_registers_at(get_object_bytes(parameters), 0, 0, kernel.access + 1, registers);
    const Instruction& load = kernel.graph[kernel.access];
    for (Register reg = 0; reg < 32; ++reg)
      EXPECT_EQ(recovered.observed[reg].has_value(), reg != load.destination) << sm;
  }
}

// Emulates a thread of a kernel without calls. Loads return random values.
struct EmulatedThread {
  const ControlFlowGraph& graph;
  ThreadInputs inputs;
  std::mt19937 random;
  RegisterFile registers;
  size_t next_instruction = 0;
  std::map<size_t, std::optional<uint64_t>> last_address;  // absent if the access was predicated off

  void randomize_unknown_registers() {
    for (Register reg = 0; reg < kRegisterCount; ++reg) {
      if (!registers[reg]) registers.set_value(reg, reg < kFirstPredicate ? random() : random() % 2);
    }
  }

  bool execute_next() {
    randomize_unknown_registers();
    const Instruction& instruction = graph[next_instruction];
    const bool enabled = *registers.evaluate_predicate(instruction.guard);
    const bool taken = enabled && *registers.evaluate_predicate(instruction.p);
    if (taken && instruction.op == Op::exit) return false;
    if (instruction.memory)
      last_address[next_instruction] = enabled ? compute_address(*instruction.memory, registers) : std::nullopt;
    execute_instruction(instruction, inputs, registers);
    randomize_unknown_registers();
    next_instruction =
        taken && instruction.op == Op::branch ? *graph.find_target(next_instruction) : next_instruction + 1;
    return true;
  }
};

TEST(RecoverRegisters, MatchesEmulationAtAnyStopPosition) {
  for (const int sm : kArchitectures) {
    const TestKernel kernel(sm, "strided", 2);
    size_t observed_count = 0, deduced_count = 0;
    for (uint32_t seed = 0; seed < 36; ++seed) {
      const std::array<uint64_t, 3> parameters = {0x7f00fffffff0, 0x7f10ffffffc0, seed % 41 | 5ULL << 32};
      EmulatedThread thread{kernel.graph, kernel.make_inputs(get_object_bytes(parameters), 0, 2), std::mt19937(seed)};
      for (uint32_t steps = 20 + seed * 10; steps > 0 && thread.execute_next();) --steps;
      for (size_t access = 0; access < kernel.graph.size(); ++access) {
        const auto& memory = kernel.graph[access].memory;
        if (!memory || memory->space != AddressSpace::global || access == thread.next_instruction) continue;
        SCOPED_TRACE(
            std::format("sm_{}, seed {}, access {}, stopped at {}", sm, seed, access, thread.next_instruction));
        const RecoveredRegisters found =
            recover_registers(kernel.graph, access, thread.inputs, {thread.next_instruction, thread.registers});
        const std::optional<uint64_t> expected_address = thread.last_address[access];
        if (found.executed != RecoveredRegisters::Executed::maybe) {
          ASSERT_EQ(found.executed != RecoveredRegisters::Executed::no, expected_address.has_value());
        }
        if (!expected_address) continue;
        ASSERT_EQ(compute_address(*memory, found.observed).value_or(*expected_address), expected_address);
        ASSERT_EQ(compute_address(*memory, found.deduced).value_or(*expected_address), expected_address);
        observed_count += compute_address(*memory, found.observed).has_value();
        deduced_count += compute_address(*memory, found.deduced).has_value();
      }
    }
    EXPECT_GT(deduced_count, observed_count) << sm;
  }
}

}  // namespace
}  // namespace cuwarden::code
