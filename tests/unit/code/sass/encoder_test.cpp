#include "code/sass/encoder.h"

#include <sstream>

#include "unit/code/checked_fixtures.h"

namespace cuwarden::code {
namespace {

struct EncodingCase {
  InstructionWord word;
  std::string expected_text;
};

std::vector<EncodingCase> list_encoding_cases(int sm) {
  constexpr Register kP1 = kFirstPredicate + 1, kP2 = kFirstPredicate + 2, kUR8 = kFirstUniformRegister + 8;
  const Operand r5 = make_register(5), p2 = make_register(kP2), ur8 = make_register(kUR8);
  const std::string weak = sm < 80 ? ".SYS" : "";
  const std::string no_carries = sm < 100 ? "" : " PT, PT,";
  std::vector<EncodingCase> cases = {
      // These come first, because their targets are listed as addresses.
      {set_target(encode_branch(), 0x40, sm), "BRA 0x40"},
      {set_guard(set_target(encode_branch(), -0x10, sm), negate_operand(p2)), "@!P2 BRA 0x0"},
      {set_target(encode_call(), 0x12340, sm), "CALL.REL.NOINC 0x12360"},
      {set_target(encode_return(6), -0x30, sm), "RET.REL.NODEC R6 0x0"},
      {encode_nop(), "NOP"},
      {encode_move(3, r5), "MOV R3, R5"},
      {encode_move(3, ur8), "MOV R3, UR8"},
      {set_immediate(encode_move(3, make_immediate(0)), 0x1234), "MOV R3, 0x1234"},
      {encode_select(3, 4, make_immediate(7), negate_operand(p2)), "SEL R3, R4, 0x7, !P2"},
      {encode_select(3, 4, r5, p2), "SEL R3, R4, R5, P2"},
      {encode_add(3, 4, negate_operand(r5)), "IADD3 R3," + no_carries + " R4, -R5, RZ"},
      {encode_add(3, 4, make_immediate(-1)), "IADD3 R3," + no_carries + " R4, -0x1, RZ"},
      {encode_add(3, 4, ur8, kP1), sm < 100 ? "IADD3 R3, P1, R4, UR8, RZ" : "IADD3 R3, P1, PT, R4, UR8, RZ"},
      {encode_add_with_carry(3, 4, ur8, kP1), "IADD3.X R3," + no_carries + " R4, UR8, RZ, P1, !PT"},
      {encode_shift_add(3, 4, 10, ur8), "LEA R3, R4, UR8, 0xa"},
      {encode_shift_right(3, 4, 26), "SHF.R.U32.HI R3, RZ, 0x1a, R4"},
      {encode_logic(3, 4, LogicTable::bitwise_and, make_immediate(63)), "LOP3.LUT R3, R4, 0x3f, RZ, 0xc0, !PT"},
      {encode_logic(3, 4, LogicTable::bitwise_or, r5), "LOP3.LUT R3, R4, R5, RZ, 0xfc, !PT"},
      {encode_wide_add(2, 5, true, 6), "IMAD.WIDE R2, R5, 0x1, R6"},
      {encode_wide_add(2, 5, false, 6), "IMAD.WIDE.U32 R2, R5, 0x1, R6"},
      {encode_compare(kP1, 4, Comparison::less, ur8), "ISETP.LT.U32.AND P1, PT, R4, UR8, PT"},
      {encode_compare(kP1, 4, Comparison::greater, r5, Combination::logical_or, kNever, kP2),
       "ISETP.GT.U32.OR.EX P1, PT, R4, R5, !PT, P2"},
      {encode_uniform_move(kUR8, 0x40000000), "UMOV UR8, 0x40000000"},
      {encode_lane_to_uniform(kUR8, 5, sm), "R2UR UR8, R5"},
      {encode_vote_any(kP1, kP2), "VOTE.ANY P1, P2"},
      {encode_save_predicates(3, 0x41), "P2R R3, PR, RZ, 0x41"},
      {encode_restore_predicates(3, 0x41), "R2P PR, R3, 0x41"},
      {encode_special_load(3, SpecialRegister::lane), "S2R R3, SR_LANEID"},
      {encode_special_load(3, SpecialRegister::thread_x, 2), "S2R R3, SR_TID.Z"},
      {encode_special_load(3, SpecialRegister::block_x, 1), "S2R R3, SR_CTAID.Y"},
      {encode_constant_load(1, 4, 0x28), "LDC R1, c[0x0][0x28]"},
      {encode_constant_load(2, 8, 0x7ff0, 7), "LDC.64 R2, c[0x0][R7+0x7ff0]"},
      {encode_global_load(2, 8, 4, 8, sm), std::format("LDG.E.64{} R2, [R4+0x8]", weak)},
      {encode_global_store(4, 20, 4, 3, sm), std::format("STG.E{} [R4+0x14], R3", weak)},
      {encode_atomic_add(3, 4, 2, sm), "ATOMG.E.ADD.STRONG.GPU PT, R3, [R4], R2"},
      {encode_stack_load(2, 8, -48), "LDL.64 R2, [R1+-0x30]"},
      {encode_stack_store(-48, 8, 2), "STL.64 [R1+-0x30], R2"},
      {encode_system_fence(), "MEMBAR.SC.SYS"},
      {encode_shift_right(3, 4, r5), "SHF.R.U32.HI R3, RZ, R5, R4"},
      {encode_multiply_add(3, 4, r5, 6), "IMAD R3, R4, R5, R6"},
      {encode_wide_multiply(2, 4, ur8), "IMAD.WIDE R2, R4, UR8, RZ"},
      {make_comparison_signed(encode_compare(kP1, 4, Comparison::greater, r5)), "ISETP.GT.AND P1, PT, R4, R5, PT"},
      {encode_is_shared(kP1, 4), "QSPC.E.S P1, RZ, [R4]"},
      {encode_global_load(3, 2, 4, -2, sm), std::format("LDG.E.U16{} R3, [R4+-0x2]", weak)},
      {make_load_coherent(encode_global_load(3, 4, 4, 0, sm), sm), "LDG.E.STRONG.GPU R3, [R4]"},
      {encode_generic_load(8, 16, 4, -16, sm), std::format("LD.E.128{} R8, [R4+-0x10]", weak)},
      {make_load_coherent(encode_generic_load(2, 8, 4, 8, sm), sm), "LD.E.64.STRONG.GPU R2, [R4+0x8]"},
      {encode_shared_load(2, 8, 5, 8), "LDS.64 R2, [R5+0x8]"},
      {encode_shared_store(3, 16, 16, 4), "STS.128 [R3+0x10], R4"},
      {encode_block_barrier(sm), sm < 80 ? "BAR.SYNC 0x0" : "BAR.SYNC.DEFER_BLOCKING 0x0"},
  };
  const auto add_cases = [&](std::initializer_list<EncodingCase> more) { cases.insert(cases.end(), more); };
  if (sm >= 90) {
    const auto distance = -static_cast<int64_t>(cases.size() * kInstructionSize);
    add_cases({{set_guard(set_target(encode_branch_if_any(), distance, sm), p2), "@P2 BRA.U.ANY 0x0"}});
  }
  if (sm >= 100) {
    add_cases({{encode_constant_load(kUR8 + 68, 16, 0x7ff0), "LDCU.128 UR76, c[0x0][0x7ff0]"}});
    return cases;
  }
  add_cases({{encode_compare(kP1, 4, Comparison::less, make_constant(0x7ff4)),
              "ISETP.LT.U32.AND P1, PT, R4, c[0x0][0x7ff4], PT"},
             {encode_shift_add(3, 4, 8, make_constant(0x240)), "LEA R3, R4, c[0x0][0x240], 0x8"},
             {encode_add(3, 4, negate_operand(make_constant(0x28))), "IADD3 R3, R4, -c[0x0][0x28], RZ"},
             {encode_uniform_constant_move(kUR8, 0x28), "ULDC UR8, c[0x0][0x28]"},
             {encode_stack_load(2, 8, -48, kUR8), "LDL.64 R2, [UR8+-0x30]"},
             {encode_stack_store(-48, 8, 2, kUR8), "STL.64 [UR8+-0x30], R2"}});
  return cases;
}

TEST(Encoder, AgreesWithNvdisasm) {
  for (const int sm : kArchitectures) {
    const std::vector<EncodingCase> cases = list_encoding_cases(sm);
    std::vector<InstructionWord> words;
    words.reserve(cases.size());
    for (const EncodingCase& entry : cases) words.push_back(set_scheduling(entry.word, {.stall = 5}));
    std::istringstream listing(disassemble_bytes(std::format("-b SM{}", sm), std::as_bytes(std::span(words))));
    size_t index = 0;
    for (std::string row; std::getline(listing, row);) {
      if (!row.contains("*/")) continue;
      const size_t begin = row.find_first_not_of(' ', row.find("*/") + 2), end = row.find_last_not_of(" ;") + 1;
      EXPECT_EQ(row.substr(begin, end - begin), cases.at(index++).expected_text) << "sm_" << sm;
    }
    EXPECT_EQ(index, cases.size());
  }
}

TEST(Encoder, PacksSchedulingAsTheCompilerDoes) {
  // LDG with stall 2, write scoreboard 2, read scoreboard 1 and a wait for scoreboard 4.
  const InstructionWord word = InstructionWord{0x0102a4000c1e1900} << 64 | 0x0000000402037981;
  const Scheduling scheduling = get_scheduling(word);
  EXPECT_EQ(std::tuple(scheduling.stall, scheduling.keeps_warp, scheduling.write_scoreboard, scheduling.read_scoreboard,
                       scheduling.wait_mask),
            std::tuple(2, true, 2, 1, 1 << 4));
  EXPECT_TRUE(set_scheduling(set_scheduling(word, {}), scheduling) == word);
}

}  // namespace
}  // namespace cuwarden::code
