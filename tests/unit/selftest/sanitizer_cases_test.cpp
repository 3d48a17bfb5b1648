#include "selftest/sanitizer_cases.h"

#include <gmock/gmock.h>

#include <format>

#include "base/subprocess.h"
#include "code/transform/checked_kernel.h"
#include "support/temporary_directory.h"

namespace cuwarden::selftest {
namespace {

using ::testing::HasSubstr;

trace::Snapshot make_passing_snapshot() {
  trace::Snapshot snapshot;
  for (trace::Id kernel = 1; const SanitizerCase& test_case : list_sanitizer_cases()) {
    const uint64_t address = test_case.space == trace::CheckedSpace::global ? 0x7f0000000000 : 0;
    snapshot.kernels[kernel].name = test_case.kernel_name;
    snapshot.sanitizer_counters.checked_launches += 2;
    snapshot.diagnostics.emplace_back(trace::InvalidAccess{.launch = {.kernel = kernel++, .number = 2},
                                                           .access = test_case.access,
                                                           .space = test_case.space,
                                                           .width = 4,
                                                           .address = address + test_case.get_invalid_offset(),
                                                           .thread = {37, 0, 0},
                                                           .block = {1, 0, 0},
                                                           .buffer = {.address = address, .size = test_case.array_size},
                                                           .argument = test_case.argument,
                                                           .error = test_case.error,
                                                           .count = 1});
  }
  return snapshot;
}

TEST(CheckSanitizerTrace, AcceptsExactRecords) { EXPECT_TRUE(check_sanitizer_trace(make_passing_snapshot())); }

TEST(CheckSanitizerTrace, NamesFirstDifference) {
  const auto check_edited = [](const auto& edit) {
    trace::Snapshot snapshot = make_passing_snapshot();
    edit(snapshot, std::get<trace::InvalidAccess>(snapshot.diagnostics[0]));
    return check_sanitizer_trace(snapshot).error_or("passed");
  };
  EXPECT_THAT(check_edited([](auto& snapshot, auto&) { --snapshot.sanitizer_counters.checked_launches; }),
              HasSubstr("only 19 of 20 launches"));
  EXPECT_THAT(check_edited([](auto& snapshot, auto&) { snapshot.diagnostics.pop_back(); }),
              HasSubstr("validate_uninitialized_float recorded nothing"));
  EXPECT_THAT(check_edited([](auto& snapshot, auto access) { snapshot.diagnostics.emplace_back(access); }),
              HasSubstr("count 1 and a global read"));
  EXPECT_THAT(check_edited([](auto&, auto& access) { access.launch.number = 1; }), HasSubstr("in launch 1"));
  EXPECT_THAT(check_edited([](auto&, auto& access) { access.count = 32; }), HasSubstr("count 32"));
  EXPECT_THAT(check_edited([](auto&, auto& access) { access.thread[1] = 5; }), HasSubstr("thread (37,5,0)"));
  EXPECT_THAT(check_edited([](auto&, auto& access) { access.address += 4; }), HasSubstr("offset 516 of 512"));
}

TEST(CheckSanitizerOutput, IgnoresOnlyWordReadPastArray) {
  const SanitizerCase& test_case = list_sanitizer_cases()[0];
  SanitizerWords output = make_sanitizer_input();
  EXPECT_TRUE(check_sanitizer_output(test_case, 1, output));
  EXPECT_THAT(check_sanitizer_output(test_case, 0, output).error_or(""), HasSubstr("thread 101 computed"));
  output[101] = output.back();
  EXPECT_TRUE(check_sanitizer_output(test_case, 0, output));
  ++output[100];
  EXPECT_FALSE(check_sanitizer_output(test_case, 1, output));
}

// Otherwise a pass would not cover the probes that each kernel is meant for.
TEST(BuildSanitizerPtx, GivesIntendedProbesOnEachArchitecture) {
  constexpr uint32_t kMaxRegisterCount = 32;  // at full occupancy
  const testing::TemporaryDirectory directory;
  const fs::path ptx = directory / "cases.ptx", image = directory / "cases.cubin";
  replace_file(ptx, build_sanitizer_ptx());
  for (const int sm : {75, 80, 86, 89, 90, 100, 120}) {
    const SubprocessResult result = run_subprocess(
        {.argv = {fs::path(NVCC).replace_filename("ptxas"), std::format("-arch=sm_{}", sm), ptx, "-o", image},
         .timeout = std::chrono::seconds(60)});
    ASSERT_TRUE(result.has_succeeded()) << result.stderr_text;
    const MappedFile file(image);
    const code::Cubin cubin = code::Cubin::parse_image(file.get_bytes()).value();
    const std::vector<code::Function> functions = cubin.list_functions();
    for (const SanitizerCase& test_case : list_sanitizer_cases()) {
      SCOPED_TRACE(std::format("{} on sm_{}", test_case.kernel_name, sm));
      const auto kernel = std::ranges::find(functions, std::string_view(test_case.kernel_name), &code::Function::name);
      const code::CheckedKernel checked =
          code::build_checked_kernel(cubin, *kernel, {sm, kMaxRegisterCount, {.uninit = true}}, [](std::string_view) {
            return std::nullopt;
          }).value();
      const bool is_global = test_case.space == trace::CheckedSpace::global;
      EXPECT_EQ(checked.called_site_count + checked.skipped_site_count, 0);
      const auto has_shared_site = [&](code::SiteKind kind) {
        return std::ranges::any_of(checked.sites, [&](const code::AccessSite& site) {
          return site.kind == kind && site.space == code::AddressSpace::shared;
        });
      };
      const std::string_view name = test_case.kernel_name;
      EXPECT_EQ(has_shared_site(code::SiteKind::uninitialized_use), name.ends_with("integer"));
      EXPECT_EQ(has_shared_site(code::SiteKind::uninitialized_float), name.ends_with("float"));
      EXPECT_EQ(checked.has_lookups, is_global && test_case.argument == 0);
      if (test_case.space == trace::CheckedSpace::stack) {
        EXPECT_EQ(checked.stack_size, test_case.array_size);
        EXPECT_EQ(std::ranges::count(checked.sites, code::AddressSpace::local, &code::AccessSite::space), 2);
      } else if (test_case.space == trace::CheckedSpace::shared) {
        EXPECT_EQ(checked.static_shared_size - checked.reserved_shared_size, test_case.array_size);
      }
      // Spills are the only 8-byte accesses to the stack.
      const code::Cubin variant = code::Cubin::parse_image(checked.cubin).value();
      const Bytes instructions = variant.list_functions().at(0).code;
      bool has_spills = false;
      for (size_t offset = 0; offset < instructions.size(); offset += code::kInstructionSize) {
        const auto memory = code::decode_instruction(instructions.subspan(offset), sm).memory;
        has_spills |= memory && memory->space == code::AddressSpace::local && memory->width == 8;
      }
      EXPECT_EQ(has_spills, test_case.live_value_count != 0);
    }
  }
}

}  // namespace
}  // namespace cuwarden::selftest
