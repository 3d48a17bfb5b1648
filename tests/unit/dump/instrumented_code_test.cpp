#include <format>

#include "unit/dump/instrumented_dump.h"

namespace cuwarden::dump {
namespace {

using code::kInstructionSize;
using ::testing::Contains;
using ::testing::Not;

Device read_first_device(const std::string& dump) { return read_dump(get_string_bytes(dump)).devices.at(0); }

// Returns the offsets in the variant of the added instructions with `op`.
std::vector<uint32_t> find_added_instructions(const InstrumentedDump& dump, code::Op op) {
  std::vector<uint32_t> offsets;
  const Bytes bytes = dump.variant_code;
  for (size_t offset = dump.plain.functions[0].code.size(); offset < bytes.size(); offset += kInstructionSize) {
    if (code::decode_instruction(bytes.subspan(offset), dump.plain.sm_version).op == op) offsets.push_back(offset);
  }
  return offsets;
}

// Moves every lane to `offset` in the variant, and fills its registers with `register_value`.
std::string move_lanes(const InstrumentedDump& dump, uint32_t offset, uint32_t register_value = 0) {
  return dump.build_dump([&](SectionType type, Elf64_Shdr& header, std::string& contents) {
    if (type == SectionType::lanes) {
      InstrumentedDump::convert_members(header, contents, offsetof(format::Lane, pc),
                                        [&](uint64_t) { return dump.variant_address + offset; });
    }
    if (type != SectionType::registers) return;
    const std::vector<uint32_t> registers(64, register_value);
    contents.assign(reinterpret_cast<const char*>(registers.data()), std::span(registers).size_bytes());
  });
}

TEST(ReadInstrumentedDump, RestoresCodePositionsFramesAndParameters) {
  for (const char* name : {"chase", "misaligned", "shared", "far_read", "fenced_write_errbar", "hang"}) {
    for (const bool keeps_original : {false, true}) {
      SCOPED_TRACE(std::format("{}, keeps_original={}", name, keeps_original));
      const InstrumentedDump dump(name, {.keeps_original = keeps_original});
      const Device device = read_first_device(dump.build_dump());
      const uint64_t shift = dump.variant_address - dump.original_address;
      const Function& function = *device.find_function(dump.variant_address);
      EXPECT_EQ(function.code.size(), dump.plain.functions[0].code.size());
      EXPECT_EQ(function.parameters, dump.plain.functions[0].parameters);
      const Parameter last = function.parameters.back();
      EXPECT_TRUE(std::ranges::equal(device.grids.at(0).parameters,
                                     std::span(dump.plain.grids[0].parameters).first(last.offset + last.size)));
      ASSERT_EQ(device.warps.size(), dump.plain.warps.size());
      for (size_t index = 0; index < device.warps.size(); ++index) {
        const Warp &warp = device.warps[index], &expected = dump.plain.warps[index];
        EXPECT_EQ(warp.error_pc.value_or(shift), expected.error_pc.value_or(0) + shift);
        for (size_t lane = 0; lane < warp.lanes.size(); ++lane)
          ASSERT_EQ(warp.lanes[lane].pc, expected.lanes.at(lane).pc + shift);
      }
      for (const auto& [address, frames] : dump.plain.frames) EXPECT_EQ(device.frames.at(address + shift), frames);
    }
  }
}

TEST(ReadInstrumentedDump, ReadsVariablesOfOriginalModule) {
  const InstrumentedDump dump("assert");
  ASSERT_FALSE(dump.plain.variables.empty());
  EXPECT_EQ(read_first_device(dump.build_dump()).variables, dump.plain.variables);
}

TEST(ReadInstrumentedDump, GivesSameStateAfterFilteringByNameAndTrimming) {
  const InstrumentedDump dump("chase");
  const std::string bytes = dump.build_dump();
  const auto is_chase = [&](std::string_view name) { return name == dump.plain.functions[0].name; };
  EXPECT_TRUE(read_first_device(filter_in_chunks(bytes, {0, kLargeBudget, is_chase})) == read_first_device(bytes));
  EXPECT_TRUE(read_first_device(trim_dump(get_string_bytes(bytes))) == read_first_device(bytes));
}

TEST(ReadInstrumentedDump, MapsStubAndCheckRoutineToDisplacedInstruction) {
  const InstrumentedDump dump("hang");
  const uint32_t call = find_added_instructions(dump, code::Op::call).at(0);
  const uint32_t routine_exit = find_added_instructions(dump, code::Op::ret).at(0);
  const Device in_stub = read_first_device(move_lanes(dump, call));
  const uint64_t pc = in_stub.warps.at(0).lanes.at(0).pc;
  const Bytes original = in_stub.find_function(dump.variant_address)->code;
  ASSERT_LT(pc - dump.variant_address, original.size());
  EXPECT_TRUE(code::decode_instruction(original.subspan(pc - dump.variant_address), 90).can_poll());

  const std::string in_routine = move_lanes(dump, routine_exit, call + kInstructionSize);
  EXPECT_EQ(read_first_device(in_routine).warps.at(0).lanes.at(0).pc, pc);
  EXPECT_TRUE(read_first_device(trim_dump(get_string_bytes(in_routine))) == read_first_device(in_routine));

  const Device without_return_address = read_first_device(move_lanes(dump, routine_exit));
  EXPECT_EQ(without_return_address.find_function(without_return_address.warps.at(0).lanes.at(0).pc), nullptr);
}

TEST(ReadInstrumentedDump, DoesNotAttributeFaultOfProbeToProgram) {
  const InstrumentedDump dump("chase");
  const uint64_t probe_pc = dump.variant_address + find_added_instructions(dump, code::Op::compare).at(0);
  const Device device = read_first_device(dump.build_dump([&](SectionType type, Elf64_Shdr& header, std::string& text) {
    if (type == SectionType::warps)
      InstrumentedDump::convert_members(header, text, offsetof(format::Warp, error_pc),
                                        [&](uint64_t) { return probe_pc; });
  }));
  EXPECT_EQ(device.find_function(device.warps.at(0).error_pc.value()), nullptr);
}

TEST(ReadInstrumentedDump, ListsAddressRegisterAsOverwrittenOnlyAfterLaterProbe) {
  // With no registers to add, the check routine uses R2 to R11.
  const InstrumentedDump dump("chase", {.max_register_count = 14});
  const Bytes original = dump.plain.functions[0].code;
  std::vector<uint32_t> accesses;
  for (size_t offset = 0; offset < original.size(); offset += kInstructionSize) {
    const auto memory = code::decode_instruction(original.subspan(offset), 90).memory;
    if (memory && memory->space != code::AddressSpace::constant) accesses.push_back(offset);
  }
  const code::Register base = code::decode_instruction(original.subspan(accesses.at(0)), 90).memory->base;
  const auto list_overwritten = [&](uint32_t offset) {
    return read_first_device(move_lanes(dump, offset)).warps.at(0).lanes.at(0).overwritten_registers;
  };
  EXPECT_THAT(list_overwritten(accesses[0] + kInstructionSize), Not(Contains(base)));
  EXPECT_THAT(list_overwritten(accesses.back() + kInstructionSize), Contains(base));
  // The stub has spilled it.
  EXPECT_THAT(list_overwritten(find_added_instructions(dump, code::Op::call).at(0)), Contains(base));
}

}  // namespace
}  // namespace cuwarden::dump
