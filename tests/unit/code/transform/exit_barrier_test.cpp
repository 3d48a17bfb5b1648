#include "code/transform/exit_barrier.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <format>
#include <map>
#include <sstream>

#include "code/container/cubin.h"
#include "code/transform/code_editor.h"
#include "unit/code/cuda_tools.h"
#include "unit/code/transform/hazard_checker.h"

namespace cuwarden::code {
namespace {

using Disassembly = std::map<uint32_t, std::string>;  // by offset

// Runs nvdisasm on one kernel. Given raw code, it prints a branch's target as an offset.
Disassembly disassemble_kernel(const std::string& bytes, std::string_view kernel) {
  const auto cubin = Cubin::parse_image(to_bytes(bytes));
  const Bytes code = cubin->find_section(std::format(".text.{}", kernel))->bytes;
  std::istringstream lines(run_tool(std::format("'" NVDISASM "' -b SM{} in >out", cubin->get_sm()),
                                    {reinterpret_cast<const char*>(code.data()), code.size()}));
  Disassembly disassembly;
  for (std::string line; std::getline(lines, line);) {
    const size_t mark = line.find("/*");
    if (mark == std::string::npos) continue;
    const size_t start = line.find_first_not_of(' ', line.find("*/") + 2);
    disassembly[std::stoul(line.substr(mark + 2), nullptr, 16)] =
        line.substr(start, line.find_last_not_of(" ;") + 1 - start);
  }
  return disassembly;
}

std::vector<uint32_t> list_declared_exits(const std::string& bytes, std::string_view kernel) {
  std::vector<uint32_t> exits;
  for (const auto& [id, value, format] :
       parse_attributes(Cubin::parse_image(to_bytes(bytes))->find_section(std::format(".nv.info.{}", kernel))->bytes)) {
    for (size_t offset = 0; id == 0x1c && offset < value.size(); offset += 4)
      exits.push_back(read_value<uint32_t>(value, offset));
  }
  return exits;
}

std::string instrument_cubin(const std::string& cubin, int sm, BarrierCounts* counts = nullptr) {
  Buffer image(to_bytes(cubin).begin(), to_bytes(cubin).end());
  const BarrierCounts result = add_exit_barriers(image, sm);
  if (counts) *counts = result;
  return {reinterpret_cast<const char*>(image.data()), image.size()};
}

Cubin parse_cubin(const std::string& bytes) { return Cubin::parse_image(to_bytes(bytes)).value(); }

// A kernel with `exit_count` rounds of a store, a conditional exit and a block barrier, and then a last store.
std::string make_rounds_kernel(std::string_view name, int exit_count) {
  std::string ptx = std::format(".visible .entry {}(.param .u64 p)\n{{\n", name) +
                    ".reg .b64 a;\n.reg .b32 x;\n.reg .pred q;\nld.param.u64 a, [p];\nmov.u32 x, %tid.x;\n";
  for (int round = 0; round < exit_count; ++round)
    ptx += std::format("st.volatile.global.u32 [a], x;\nsetp.eq.u32 q, x, {};\n@q ret;\nbar.sync 0;\n", round);
  return ptx + "st.volatile.global.u32 [a], x;\nret;\n}\n";
}

// The fixture's kernels, with variables and line tables, and two kernels whose trampolines exceed any padding.
std::string assemble_growing_cubin(int sm) {
  return assemble_ptx(get_kernels_ptx() + make_rounds_kernel("six_rounds", 6) + make_rounds_kernel("nine_rounds", 9),
                      sm);
}

struct RedirectCounts {
  int tail_count = 0, trampoline_count = 0;

  bool operator==(const RedirectCounts&) const = default;
};

// Requires that each changed instruction was an exit, and now branches to the tail or to a trampoline.
RedirectCounts verify_redirected_exits(const std::string& before, const std::string& after, std::string_view kernel) {
  SCOPED_TRACE(kernel);
  const Disassembly new_code = disassemble_kernel(after, kernel);
  RedirectCounts counts;
  for (const auto& [offset, old_text] : disassemble_kernel(before, kernel)) {
    const std::string& text = new_code.at(offset);
    if (text == old_text || old_text == "NOP") continue;
    EXPECT_THAT(old_text, ::testing::EndsWith("EXIT"));
    const uint32_t target = std::stoul(text.substr(text.find("0x")), nullptr, 16);
    EXPECT_EQ(new_code.at(target), "ERRBAR");
    if (new_code.at(target + 16) == "EXIT") {
      ++counts.tail_count;
      EXPECT_EQ(text, std::format("{}BRA {:#x}", old_text.substr(0, old_text.find("EXIT")), target));
    } else {
      ++counts.trampoline_count;
      EXPECT_EQ(text, std::format("BRA {:#x}", target));
      EXPECT_EQ(new_code.at(target + 16), old_text);
      EXPECT_EQ(new_code.at(target + 32), std::format("BRA {:#x}", offset + 16));
    }
  }
  std::vector<uint32_t> exits;
  for (const auto& [offset, text] : new_code) {
    if (text.ends_with("EXIT")) exits.push_back(offset);
  }
  EXPECT_EQ(list_declared_exits(after, kernel), exits);
  return counts;
}

void verify_rewritten_cubin(const std::string& before, const std::string& after, int sm) {
  run_tool("'" NVDISASM "' in >out", after);
  EXPECT_THAT(find_exit_barrier_hazards(parse_cubin(before), parse_cubin(after)), ::testing::IsEmpty());
  EXPECT_TRUE(instrument_cubin(after, sm) == after) << "a second pass changed the cubin";
}

class Architecture : public ::testing::TestWithParam<int> {};

TEST_P(Architecture, RedirectsExitsAfterStoresWithoutMovingOtherInstructions) {
  const std::string before = assemble_ptx(get_kernels_ptx(), GetParam());
  BarrierCounts counts;
  const std::string after = instrument_cubin(before, GetParam(), &counts);
  EXPECT_EQ(counts, (BarrierCounts{.instrumented_count = 14}));
  verify_rewritten_cubin(before, after, GetParam());
  // Only sm_75 may leave no padding.
  EXPECT_TRUE(GetParam() == 75 || after.size() == before.size());

  // axpy's first exit comes before any store, and the first in exit_before_bar has a block barrier after it.
  EXPECT_EQ(verify_redirected_exits(before, after, "axpy"), (RedirectCounts{1, 0}));
  EXPECT_EQ(verify_redirected_exits(before, after, "exit_twice"), (RedirectCounts{2, 0}));
  EXPECT_EQ(verify_redirected_exits(before, after, "exit_before_bar"), (RedirectCounts{1, 1}));
}

TEST_P(Architecture, GrowsSectionsUnlessCapsuleDescribesThem) {
  const std::string before = assemble_growing_cubin(GetParam());
  BarrierCounts counts;
  const std::string after = instrument_cubin(before, GetParam(), &counts);
  verify_rewritten_cubin(before, after, GetParam());
  const RedirectCounts redirected = verify_redirected_exits(before, after, "nine_rounds");
  if (GetParam() < 100) {
    EXPECT_EQ(counts, (BarrierCounts{.instrumented_count = 16}));
    EXPECT_EQ(redirected, (RedirectCounts{1, 9}));
  } else {
    EXPECT_EQ(counts, (BarrierCounts{14, 2}));
    EXPECT_EQ(after.size(), before.size());
    EXPECT_EQ(redirected.tail_count, 1);
    EXPECT_GE(redirected.trampoline_count, 2);
  }
}

INSTANTIATE_TEST_SUITE_P(Sm, Architecture, ::testing::Values(75, 80, 89, 90, 100, 120));

TEST(Barrier, EncodesLongBranchToTail) {
  std::string ptx =
      ".version 9.0\n.target sm_80\n.address_size 64\n.visible .entry far(.param .u64 p)\n{\n"
      ".reg .b64 a;\n.reg .b32 x;\n.reg .pred q;\nld.param.u64 a, [p];\nst.volatile.global.u32 [a], 1;\n"
      "ld.volatile.global.u32 x, [a];\nsetp.eq.u32 q, x, 0;\n@q ret;\n";
  for (int i = 0; i < 700; ++i) ptx += "st.volatile.global.u32 [a], x;\n";
  for (const int sm : {80, 90}) {
    const std::string cubin = instrument_cubin(assemble_ptx(ptx + "ret;\n}\n", sm), sm);
    const std::string branch = std::format("BRA {:#x}", list_declared_exits(cubin, "far").back() - 16);
    EXPECT_EQ(std::ranges::count_if(disassemble_kernel(cubin, "far"),
                                    [&](auto& line) { return line.second.ends_with(branch); }),
              2);
  }
}

TEST(Barrier, SkipsCodeThatTheDriverTranslates) {
  const std::string cubin = assemble_ptx(get_kernels_ptx(), 100);
  BarrierCounts counts;
  EXPECT_EQ(instrument_cubin(cubin, 103, &counts), cubin);
  EXPECT_EQ(counts, (BarrierCounts{.skipped_count = 14}));
}

// For each program header, the indices of the sections whose bytes it contains.
std::vector<std::vector<uint32_t>> list_segment_sections(const Cubin& cubin) {
  std::vector<std::vector<uint32_t>> segments(cubin.get_header().e_phnum);
  for (size_t number = 0; number < segments.size(); ++number) {
    const auto segment =
        read_value<Elf64_Phdr>(cubin.get_bytes(), cubin.get_header().e_phoff + number * sizeof(Elf64_Phdr));
    EXPECT_GE(segment.p_memsz, segment.p_filesz);
    EXPECT_TRUE(segment.p_type != PT_PHDR || segment.p_offset == cubin.get_header().e_phoff);
    for (uint32_t index = 1; index < cubin.get_section_count(); ++index) {
      const Section section = cubin.get_section(index);
      if (!section.bytes.empty() && section.header.sh_offset >= segment.p_offset &&
          section.header.sh_offset + section.bytes.size() <= segment.p_offset + segment.p_filesz)
        segments[number].push_back(index);
    }
  }
  return segments;
}

TEST(Barrier, KeepsSectionsSegmentsAndSymbolsOfGrownCubin) {
  const std::string before = assemble_growing_cubin(90), after = instrument_cubin(before, 90);
  const Cubin original = parse_cubin(before), grown = parse_cubin(after);
  ASSERT_GT(after.size(), before.size());
  ASSERT_TRUE(original.find_section(".debug_line") && original.find_section(".rela.nv.constant4"));
  EXPECT_EQ(get_image_bytes(after.data()).size(), after.size());
  ASSERT_EQ(grown.get_section_count(), original.get_section_count());
  for (uint32_t index = 1; index < grown.get_section_count(); ++index) {
    const Section section = grown.get_section(index);
    const std::string_view name = grown.get_section_name(section);
    EXPECT_EQ(name, original.get_section_name(original.get_section(index)));
    EXPECT_TRUE(section.bytes.empty() || section.header.sh_offset % section.header.sh_addralign == 0) << name;
    if (name.starts_with(".text.") || name.starts_with(".nv.info.") || name == ".symtab") continue;
    EXPECT_TRUE(std::ranges::equal(section.bytes, original.get_section(index).bytes)) << name;
  }
  EXPECT_THAT(list_segment_sections(grown),
              ::testing::AllOf(::testing::Not(::testing::IsEmpty()), list_segment_sections(original)));
  for (const Function& function : grown.list_functions()) {
    const Bytes text = grown.get_section(function.section).bytes;
    EXPECT_TRUE(!function.is_kernel || function.code.size() == text.size()) << function.name;
    // A dump's reader must not take the trampolines for those of --sanitize.
    EXPECT_FALSE(OriginalCode::recover_code(text, 90)) << function.name;
  }
}

TEST(Barrier, DoesNotGrowCubinWithOverlappingSections) {
  std::string cubin = assemble_growing_cubin(90);
  Section lines = parse_cubin(cubin).find_section(".debug_line").value();
  lines.header.sh_size = cubin.size() - lines.header.sh_offset;
  std::memcpy(&cubin[parse_cubin(cubin).get_header().e_shoff + lines.index * sizeof(Elf64_Shdr)], &lines.header,
              sizeof lines.header);
  BarrierCounts counts;
  EXPECT_EQ(instrument_cubin(cubin, 90, &counts).size(), cubin.size());
  EXPECT_EQ(counts, (BarrierCounts{14, 2}));
}

TEST(Barrier, LeavesTruncatedCubinUnchanged) {
  const std::string cubin = assemble_growing_cubin(90);
  const std::string truncated = cubin.substr(0, parse_cubin(cubin).get_header().e_shoff + sizeof(Elf64_Shdr));
  BarrierCounts counts;
  EXPECT_TRUE(instrument_cubin(truncated, 90, &counts) == truncated);
  EXPECT_EQ(counts, BarrierCounts());
}

// The loop's long prefix makes it longer than the range from the exit to the trampoline's branch back.
TEST(Barrier, KeepsTheLoopThatHangReportsFind) {
  std::string ptx =
      ".version 9.0\n.target sm_80\n.address_size 64\n.visible .entry poll(.param .u64 p)\n{\n"
      ".reg .b64 a;\n.reg .b32 x;\n.reg .pred q;\nld.param.u64 a, [p];\nmov.u32 x, %tid.x;\nagain:\n";
  for (int i = 0; i < 30; ++i) ptx += "st.volatile.global.u32 [a], x;\n";
  ptx +=
      "ld.volatile.global.u32 x, [a];\nsetp.eq.u32 q, x, 0;\n@q ret;\nbar.sync 0;\n"
      "ld.volatile.global.u32 x, [a];\nsetp.ne.u32 q, x, 1;\n@q bra again;\nst.global.u32 [a], x;\nret;\n}\n";
  const std::string before = assemble_ptx(ptx, 90), after = instrument_cubin(before, 90);
  ASSERT_EQ(verify_redirected_exits(before, after, "poll").trampoline_count, 1);
  const ControlFlowGraph old_graph(parse_cubin(before).list_functions().at(0).code, 90);
  const ControlFlowGraph new_graph(parse_cubin(after).list_functions().at(0).code, 90);
  size_t barrier = 0;
  while (old_graph[barrier].op != Op::barrier) ++barrier;
  EXPECT_EQ(new_graph.find_enclosing_loop(barrier), old_graph.find_enclosing_loop(barrier).value());
}

RC_GTEST_PROP(Barrier, GrowsCorruptedCubinOnlyIntoCompleteOne,
              (const std::vector<std::pair<uint32_t, char>>& corruptions)) {
  static const std::string original = assemble_growing_cubin(90);
  std::string bytes = original;
  for (const auto& [position, value] : corruptions) bytes[position % original.size()] = value;
  const std::string result = instrument_cubin(bytes, 90);
  RC_ASSERT(result.size() == bytes.size() || Cubin::parse_image(to_bytes(result)).has_value());
}

}  // namespace
}  // namespace cuwarden::code
