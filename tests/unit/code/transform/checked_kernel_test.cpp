// CUWARDEN_CUBINS=DIRECTORY makes the first test rewrite the cubins in DIRECTORY instead of the fixtures.
#include <gmock/gmock.h>

#include "unit/code/checked_fixtures.h"
#include "unit/code/transform/hazard_checker.h"

namespace cuwarden::code {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

Bytes get_kernel_code(const Cubin& cubin, std::string_view name) {
  return cubin.get_section(get_function(cubin, name).section).bytes;
}

// Returns the bounds of the kernel's one access of two bytes.
BoundsSource find_test_source(const CheckedFixture& fixture, std::string_view name, AddressSpace space) {
  const CheckedKernel checked = fixture.rewrite_kernel(name, 255).value();
  const auto site = std::ranges::find_if(checked.sites, [&](const AccessSite& candidate) {
    const Bytes code = fixture.cubin.get_section(candidate.section).bytes.subspan(candidate.offset);
    return candidate.space == space && decode_instruction(code, fixture.cubin.get_sm()).memory->width == 2;
  });
  return checked.sources.at(checked.sites.at(site - checked.sites.begin()).source);
}

TEST(BuildCheckedKernel, LeavesNoHazardWithOrWithoutSpills) {
  for (const fs::path& path : list_test_cubins()) {
    const CheckedFixture fixture(path);
    for (const Function& kernel : fixture.cubin.list_functions()) {
      if (!kernel.is_kernel || kernel.name == "take_large_arguments") continue;
      for (const uint32_t max_register_count : {0, 255}) {
        SCOPED_TRACE(std::format("{} {} {}", path.string(), kernel.name, max_register_count));
        const auto checked =
            fixture.rewrite_kernel(kernel.name, max_register_count, {.uninit = true, .index_overflow = true});
        // The check routine needs ten registers to spill.
        if (!checked && checked.error() == RewriteError::no_registers && max_register_count == 0) continue;
        ASSERT_TRUE(checked) << std::to_underlying(checked.error());
        EXPECT_THAT(find_hazards(fixture.cubin, kernel, Cubin::parse_image(checked->cubin).value()), IsEmpty());
      }
    }
  }
}

TEST(BuildCheckedKernel, ExtractsKernelWithItsCallees) {
  for (const fs::path& path : list_directory(CHECKED_CUBINS)) {
    SCOPED_TRACE(path);
    const CheckedFixture fixture(path);
    const CheckedKernel checked = fixture.rewrite_kernel("call_helper", 255).value();
    const std::string listing = disassemble_bytes("", checked.cubin);
    EXPECT_TRUE(listing.contains("call_helper:") &&
                listing.contains(".text._Z9mix_value") == !path.stem().string().starts_with("sm_"));
    EXPECT_FALSE(listing.contains("use_stack") || listing.contains("INVALID"));

    // The renumbered attributes and sections still belong to the kernel.
    const Cubin cubin = Cubin::parse_image(checked.cubin).value();
    const Function kernel = get_function(cubin, "call_helper");
    EXPECT_EQ(std::ranges::count_if(cubin.list_functions(), &Function::is_kernel), 1);
    CubinEditor editor(cubin);
    editor.add_section(kernel.section);
    editor.add_section(cubin.find_section(".nv.info")->index);
    EXPECT_EQ(editor.get_register_count(kernel), checked.register_count);
    const std::vector<Parameter> parameters = cubin.list_parameters(kernel);
    ASSERT_EQ(parameters.size(), 4);
    EXPECT_EQ(parameters[3].offset, 32);
    EXPECT_EQ(parameters[3].size, sizeof(ProbeParameters) + 16 * (checked.sources.size() + checked.ranges.size()));
    EXPECT_EQ(editor.find_dependent_section(kernel.section, ".nv.constant0")->bytes.size(),
              checked.parameters_offset + 32 + parameters[3].size);
  }
}

TEST(BuildCheckedKernel, BindsVariablesOfTheOriginalModule) {
  for (const fs::path& path : list_directory(CHECKED_CUBINS)) {
    SCOPED_TRACE(path);
    const CheckedFixture fixture(path);
    const CheckedKernel checked = fixture.rewrite_kernel("use_variable", 255).value();
    // A debug build reads them through their generic address, which is bound to the original's.
    EXPECT_EQ(checked.reads_constant_variables, path.stem() != "debug");
    EXPECT_FALSE(Cubin::parse_image(checked.cubin)->find_section(".nv.global"));
    const auto upper_half = static_cast<uint32_t>(kVariableAddress >> 32);
    EXPECT_FALSE(std::ranges::search(checked.cubin, get_object_bytes(upper_half)).empty());

    const auto unresolved = build_checked_kernel(fixture.cubin, get_function(fixture.cubin, "use_variable"),
                                                 {fixture.cubin.get_sm(), 255}, [](auto) { return std::nullopt; });
    EXPECT_EQ(unresolved.error_or(RewriteError()), RewriteError::unresolved_variable);
    // String literals are copied.
    EXPECT_FALSE(std::ranges::search(fixture.rewrite_kernel("print_value", 255)->cubin, to_bytes("value %d")).empty());
  }
}

TEST(BuildCheckedKernel, ExceedsFourKibibytesOfParametersOnlyFromSm90) {
  for (const int sm : kArchitectures) {
    const auto checked = CheckedFixture(sm).rewrite_kernel("take_large_arguments", 255);
    if (sm < 90) {
      EXPECT_EQ(checked.error_or(RewriteError()), RewriteError::no_parameter_space) << sm;
      continue;
    }
    const Cubin cubin = Cubin::parse_image(checked.value().cubin).value();
    const std::vector<Parameter> parameters = cubin.list_parameters(get_function(cubin, "take_large_arguments"));
    ASSERT_EQ(parameters.size(), 2);
    EXPECT_EQ(parameters[0].size, 4048);
    EXPECT_GT(parameters[1].offset + parameters[1].size, 4096);
  }
}

TEST(BuildCheckedKernel, FindsOriginsAcrossCallsAndSelections) {
  for (const int sm : kArchitectures) {
    SCOPED_TRACE(sm);
    const CheckedFixture fixture(sm);
    const PointerSource first{.offset = Cubin::get_parameters_offset(sm)}, second{.offset = first.offset + 8};
    const auto find_source = [&](const char* name) { return find_test_source(fixture, name, AddressSpace::global); };
    EXPECT_THAT(find_source("call_helper").certain, ElementsAre(first));
    EXPECT_THAT(find_source("select_buffer").certain, IsEmpty());
    EXPECT_THAT(find_source("select_buffer").possible, ElementsAre(first, second));
    // sm_75 code has a variable's address as an immediate.
    for (const PointerSource source : find_source("use_variable").certain) {
      EXPECT_EQ(source.kind, PointerSource::Kind::variable);
      EXPECT_EQ(fixture.rewrite_kernel("use_variable", 255)->bank_variables.at(source.offset).name, "counters");
    }
    EXPECT_TRUE(sm < 80 || find_source("use_variable").certain.size() == 1);
  }
}

TEST(BuildCheckedKernel, NeverBoundsSharedAccessByAnotherArray) {
  for (const int sm : {90, 100, 120}) {
    SCOPED_TRACE(sm);
    const CheckedFixture fixture(sm);
    const BoundsSource second = find_test_source(fixture, "use_shared_arrays", AddressSpace::shared);
    EXPECT_EQ(second.array_begin, 1024 + 256);
    EXPECT_GE(second.array_end, second.array_begin + 64);
    // Each access is valid for an index of 0, also that of `flag` through the first array's address.
    const CheckedKernel checked = fixture.rewrite_kernel("use_shared_arrays", 255).value();
    for (const AccessSite& site : checked.sites) {
      const BoundsSource& source = checked.sources[site.source];
      const Instruction access =
          decode_instruction(get_kernel_code(fixture.cubin, "use_shared_arrays").subspan(site.offset), sm);
      EXPECT_TRUE(source.array_end == 0 || source.array_begin + access.memory->offset < source.array_end)
          << site.offset;
      EXPECT_LE(source.array_end, checked.static_shared_size);
    }
  }
}

TEST(BuildCheckedKernel, RejectsTruncatedCodeSection) {
  const CheckedFixture fixture(90);
  const Function kernel = get_function(fixture.cubin, "use_stack");
  Buffer image(fixture.cubin.get_bytes().begin(), fixture.cubin.get_bytes().end());
  const uint64_t header_offset = fixture.cubin.get_header().e_shoff + kernel.section * sizeof(Elf64_Shdr);
  for (const uint64_t size : {0, 8, 24}) {
    write_value(image, header_offset + offsetof(Elf64_Shdr, sh_size), size);
    const auto checked = build_checked_kernel(*Cubin::parse_image(image), kernel, {90, 255}, resolve_test_variable);
    EXPECT_EQ(checked.error_or(RewriteError()), RewriteError::unsupported_format) << size;
  }
}

TEST(OriginalCode, RecoversInstructionsAndOffsets) {
  for (const int sm : kArchitectures) {
    SCOPED_TRACE(sm);
    const CheckedFixture fixture(sm);
    const CheckedKernel checked = fixture.rewrite_kernel("use_stack", 255).value();
    const Bytes original = get_kernel_code(fixture.cubin, "use_stack");
    const Bytes rewritten = get_kernel_code(*Cubin::parse_image(checked.cubin), "use_stack");
    EXPECT_FALSE(OriginalCode::recover_code(original, sm));
    const OriginalCode recovered = OriginalCode::recover_code(rewritten, sm).value();
    ASSERT_EQ(recovered.get_bytes().size(), original.size());
    for (size_t offset = 0; offset < original.size(); offset += kInstructionSize) {
      const auto read_operation = [&](Bytes code) {
        return set_scheduling(read_value<InstructionWord>(code, offset), {});
      };
      EXPECT_TRUE(read_operation(recovered.get_bytes()) == read_operation(original)) << offset;
      if (read_operation(rewritten) == read_operation(original)) continue;
      const int64_t trampoline = offset + decode_instruction(rewritten.subspan(offset), sm).target.value();
      EXPECT_EQ(recovered.find_original_offset(trampoline), offset);
    }
    // Each call belongs to a probe, but the check routine belongs to none.
    for (size_t offset = original.size(); offset < rewritten.size(); offset += kInstructionSize) {
      const Instruction instruction = decode_instruction(rewritten.subspan(offset), sm);
      if (instruction.op != Op::call) continue;
      EXPECT_TRUE(recovered.find_original_offset(offset)) << offset;
      EXPECT_FALSE(recovered.find_original_offset(offset + instruction.target.value())) << offset;
    }
  }
}

TEST(ComputeGroupBounds, AcceptsExactlyTheBasesWhoseAccessesFit) {
  for (const GroupRange range : {GroupRange{0, 0, 4}, GroupRange{0, -16, 8}, GroupRange{0, 32, 96}}) {
    for (const uint64_t size : {0, 3, 4, 24, 64, 100}) {
      const Bounds bounds{1024, 1024 + size};
      const Bounds global = compute_group_bounds(range, AddressSpace::global, bounds);
      const Bounds shared = compute_group_bounds(range, AddressSpace::shared, bounds);
      for (uint64_t base = 900; base < 1200; ++base) {
        const bool fits = base + range.first_offset >= bounds.begin && base + range.end_offset <= bounds.end;
        ASSERT_EQ(base >= global.begin && base <= global.end, fits) << base << " " << size;
        // The highest byte of a shared address is the block's rank in its cluster.
        ASSERT_EQ(static_cast<uint32_t>(((base | 3 << 24) << 8) + shared.begin) <= shared.end, fits)
            << base << " " << size;
      }
    }
  }
}

// A mistake that is injected into one inserted instruction at a time. `apply` returns nullopt where it does not apply.
struct InjectedMistake {
  std::string_view expected_description;
  std::optional<InstructionWord> (*apply)(InstructionWord word, const Instruction& instruction);
};

template <auto kField, auto kValue>
std::optional<InstructionWord> replace_scheduling_field(InstructionWord word, const Instruction&) {
  Scheduling scheduling = get_scheduling(word);
  if (std::exchange(scheduling.*kField, kValue) == kValue) return std::nullopt;
  return set_scheduling(word, scheduling);
}

TEST(FindHazards, ReportsInjectedMistakes) {
  using Result = std::optional<InstructionWord>;
  const InjectedMistake mistakes[] = {
      {"cycles after", replace_scheduling_field<&Scheduling::stall, 3>},
      {"waits before the scoreboard is set", replace_scheduling_field<&Scheduling::stall, 1>},
      {"invalid scheduling", replace_scheduling_field<&Scheduling::keeps_warp, true>},
      {"has a pending write", replace_scheduling_field<&Scheduling::wait_mask, 0>},
      {"has a pending read", replace_scheduling_field<&Scheduling::read_scoreboard, kNoScoreboard>},
      {"was overwritten by a probe",
       [](InstructionWord word, const Instruction& instruction) -> Result {
         if (instruction.mnemonic != "LDL") return std::nullopt;
         return set_scheduling(encode_nop(), {.stall = 15, .wait_mask = get_scheduling(word).wait_mask});
       }},
      {"above the warp's register count",
       [](InstructionWord word, const Instruction& instruction) -> Result {
         if (instruction.mnemonic != "MOV") return std::nullopt;
         return set_scheduling(encode_move(200, make_immediate(0)), get_scheduling(word));
       }},
  };
  for (const int sm : kArchitectures) {
    const CheckedFixture fixture(sm);
    const Function kernel = get_function(fixture.cubin, "multiply_matrices");
    Buffer image = fixture.rewrite_kernel(kernel.name).value().cubin;
    const Cubin cubin = Cubin::parse_image(image).value();
    const Bytes code = get_kernel_code(cubin, kernel.name);
    for (const auto& [expected_description, apply] : mistakes) {
      bool is_reported = false;
      for (size_t offset = kernel.code.size(); offset < code.size() && !is_reported; offset += kInstructionSize) {
        const auto word = read_value<InstructionWord>(code, offset);
        const Result changed = apply(word, decode_instruction(code.subspan(offset), sm));
        if (!changed) continue;
        write_value(image, &code[offset] - image.data(), *changed);
        for (const std::string& hazard : find_hazards(fixture.cubin, kernel, cubin))
          is_reported |= hazard.contains(expected_description);
        write_value(image, &code[offset] - image.data(), word);
      }
      EXPECT_TRUE(is_reported) << "sm_" << sm << ": " << expected_description;
    }
  }
}

}  // namespace
}  // namespace cuwarden::code
