#include "code/transform/overflow_probes.h"

namespace cuwarden::code {
namespace {

// The factors are signed, so that a negative one, such as -1 for a subtraction, gives no large product.
void emit_product(Assembler& assembler, Register pair, Operand left, Operand right) {
  assembler.emit_instruction(encode_move(pair, left));
  assembler.emit_instruction(encode_wide_multiply(pair, pair, right));
}

}  // namespace

void insert_overflow_probes(CodeEditor& editor, const ProbePlan& plan, const ProbeResources& resources,
                            RoutineEntries& entries) {
  for (const auto& [index, checks] : plan.products) {
    ProbeEmitter emitter(editor, index, resources);
    const Operand guard = editor.get_graph()[index].guard;
    const auto pair = emitter.allocate_registers(2);
    if (!pair || !emitter.allocate_predicates(1, RegisterSet().set(guard.reg))) continue;
    editor.insert_probe(index, [=, &checks, &resources, entry = request_entry(entries.large_value)](
                                   Assembler& trampoline, Assembler& cold_code) {
      const IndexProduct& product = checks.front().product;
      const auto emit_test = [&](Assembler& assembler) {
        emit_product(assembler, *pair, product.left, product.right);
        assembler.emit_instruction(
            make_comparison_signed(encode_compare(emitter.get_predicate(0), *pair + 1, Comparison::greater,
                                                  make_register(kZeroRegister), Combination::logical_and, guard)));
      };
      const auto emit_calls = [&](Assembler& assembler) {
        const RoutineRegisters& registers = resources.routine;
        for (const ProductCheck& check : checks) {
          Operand left = product.left, right = product.right;
          left.reg = emitter.emit_operand_load(assembler, left.reg, 4, registers.get_value());
          right.reg = emitter.emit_operand_load(assembler, right.reg, 4, registers.get_pointer());
          emit_product(assembler, registers.get_address(), left, right);
          emitter.emit_call(assembler, entry, {.memory = {.width = 1}, .guard = guard, .site = check.site}, 0);
        }
      };
      emitter.emit_branching_test(trampoline, cold_code, emit_test,
                                  [&](Assembler& assembler) { emitter.emit_call_scope(assembler, emit_calls); });
    });
  }
}

}  // namespace cuwarden::code
