#include "diagnose/site/fault_site.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "diagnose/site/thread_groups.h"
#include "symbols/demangle.h"
#include "unit/diagnose/site/dump_fixtures.h"
#include "unit/dump/instrumented_dump.h"

namespace cuwarden::diagnose {
namespace {

using code::AccessType;

using enum FaultClass;

constexpr uint64_t kBufferBytes = 256 << 10;

// The table in dumps/README.md.
struct ExpectedFault {
  std::string dump, kernel;
  uint32_t line;
  FaultClass fault;
  std::optional<AccessType> access;
  std::optional<uint32_t> width;
  uint32_t block, thread;
  std::optional<uint64_t> address;
  bool has_warp_exited = false;
};
const std::vector<ExpectedFault> kExpectedFaults = {
    {"chase", "chase", 25, illegal_address, AccessType::read, 8, 6, 9, 0x10},
    {"misaligned", "misaligned", 29, misaligned, AccessType::write, 4, 6, 9, 0x7fb927e00c25},
    {"shared", "shared_overflow", 33, shared_out_of_bounds, AccessType::write, 4, 0, 77, 1024 + (4 << 20)},
    {"assert", "failed_assert", 38, assertion, {}, {}, 6, 9, {}},
    {"far_read", "load_at", 20, illegal_address, AccessType::read, 4, 6, 9, 0x7f87cbe00000},
    {"fenced_read", "load_at", 20, illegal_address, AccessType::read, 4, 6, 9, 0x7f6216c00000},
    {"far_write", "store_at", 16, illegal_address, AccessType::write, 4, 6, 9, 0x7f378fe00000, true},
    {"fenced_write", "store_at", 16, illegal_address, AccessType::write, 4, 6, 9, 0x7f5e00c00000, true},
    {"full_grid", "store_at", 16, illegal_address, AccessType::write, 4, 78128, 9, 0x7f27c3e00000, true},
    {"fenced_write_errbar", "store_at", 16, illegal_address, AccessType::write, 4, 6, 9, 0x7f3100c00000},
    {"full_grid_errbar", "store_at", 16, illegal_address, AccessType::write, 4, 78128, 9, 0x80068be00000},
};

std::vector<AddressRange> get_first_argument_range(const dump::State& state, uint64_t size = kBufferBytes) {
  const auto& grids = state.devices[0].grids;
  return {{grids.empty() ? 0 : code::read_value<uint64_t>(grids[0].parameters), size}};
}

void expect_no_wrong_value(const FaultSite& site, const ExpectedFault& expected) {
  SCOPED_TRACE(expected.dump);
  EXPECT_EQ(site.block.value_or(Dim3{expected.block}), Dim3{expected.block});
  EXPECT_EQ(site.thread ? site.thread->value : Dim3{expected.thread}, Dim3{expected.thread});
  EXPECT_EQ(site.address ? site.address->value : expected.address, expected.address);
  EXPECT_EQ(site.frames.empty() ? expected.line : site.frames[0].line, expected.line);
}

TEST(FindFaultSite, FindsSameSiteInInstrumentedKernel) {
  for (const ExpectedFault& expected : kExpectedFaults) {
    // Under --sanitize an assertion's return address in R20 would be the variant's too.
    const dump::VariantOptions options{.keeps_original = expected.fault != assertion};
    const dump::State state =
        dump::read_dump(get_string_bytes(dump::InstrumentedDump(expected.dump, options).build_dump()));
    const dump::State plain_state = read_dump_state(expected.dump);
    const FaultSite site = find_fault_site(state, get_first_argument_range(state)).value();
    const FaultSite plain = find_fault_site(plain_state, get_first_argument_range(state)).value();
    SCOPED_TRACE(expected.dump);
    expect_no_wrong_value(site, expected);
    EXPECT_EQ(site.fault, plain.fault);
    EXPECT_EQ(site.offset, plain.offset);
    EXPECT_EQ(site.frames, plain.frames);
    EXPECT_EQ(site.thread.has_value(), plain.thread.has_value());
    EXPECT_EQ(site.address.has_value(), plain.address.has_value());
    EXPECT_EQ(site.base_parameter, plain.base_parameter);
    EXPECT_EQ(site.kernel.parameters, plain.kernel.parameters);
  }
}

TEST(FindFaultSite, IgnoresRegistersThatProbeMayHaveOverwritten) {
  const ExpectedFault& expected = kExpectedFaults[0];
  dump::State state = read_dump_state(expected.dump);
  for (dump::Lane& lane : state.devices[0].warps[0].lanes) {
    std::ranges::fill(lane.registers, 0x20);
    for (size_t reg = 0; reg < lane.registers.size(); ++reg) lane.overwritten_registers.push_back(reg);
  }
  const FaultSite site = find_fault_site(state, {}).value();
  expect_no_wrong_value(site, expected);
  EXPECT_FALSE(site.address);
}

TEST(FindFaultSite, MatchesExpectedFaultOfEveryDump) {
  for (const ExpectedFault& expected : kExpectedFaults) {
    const dump::State state = read_dump_state(expected.dump);
    for (const std::vector<AddressRange>& allocations :
         {std::vector<AddressRange>(), get_first_argument_range(state)}) {
      SCOPED_TRACE(expected.dump);
      const FaultSite site = find_fault_site(state, allocations).value();
      expect_no_wrong_value(site, expected);
      EXPECT_EQ(symbols::get_unqualified_name(site.kernel.symbol), expected.kernel);
      EXPECT_EQ(site.frames.size(), 1);
      EXPECT_EQ(site.fault, expected.fault);
      EXPECT_EQ(site.access, expected.access);
      EXPECT_EQ(site.width, expected.width);
      EXPECT_EQ(site.has_warp_exited, expected.has_warp_exited);
      EXPECT_EQ(site.block.has_value(), !expected.has_warp_exited);
      EXPECT_EQ(site.thread.has_value(), !expected.has_warp_exited);
      EXPECT_EQ(site.address.has_value(), !expected.has_warp_exited && expected.address);
      EXPECT_EQ(site.kernel.grid.has_value(), expected.dump != "far_write");
      EXPECT_EQ(site.wrapped_index, std::nullopt);
    }
  }
  EXPECT_FALSE(find_fault_site(read_dump_state("hang")));
}

TEST(FindFaultSite, MarksInferredValues) {
  const dump::State write = read_dump_state("fenced_write_errbar"), read = read_dump_state("fenced_read");
  EXPECT_FALSE(find_fault_site(write, get_first_argument_range(write))->address->inferred);
  EXPECT_TRUE(find_fault_site(write)->thread->inferred)
      << "only the argument suggests that the other lanes did not fault";
  EXPECT_TRUE(find_fault_site(read, get_first_argument_range(read))->address->inferred) << "the load overwrote it";
  EXPECT_FALSE(find_fault_site(read_dump_state("misaligned"))->thread->inferred);
}

TEST(FindFaultSite, ReportsDetailsOfEachFaultClass) {
  EXPECT_EQ(find_fault_site(read_dump_state("assert"))->assertion,
            (Assertion{"blockIdx.x * blockDim.x + threadIdx.x != culprit", "faults.cu", 38}));
  const AddressRange shared = find_fault_site(read_dump_state("shared"))->shared_memory.value();
  EXPECT_EQ(shared.address, 1024);
  EXPECT_EQ(shared.size, 256 * sizeof(float));
  EXPECT_EQ(find_fault_site(read_dump_state("far_write"))->base_parameter, 0);
  EXPECT_EQ(find_fault_site(read_dump_state("chase"))->base_parameter, std::nullopt) << "its pointer came from memory";
}

// In `chase` the address is in R2 and R3, and was loaded from memory, so the registers can be set to any value.
dump::State make_chase_state(const std::function<uint64_t(uint32_t lane)>& address) {
  dump::State state = read_dump_state("chase");
  for (dump::Lane& lane : state.devices[0].warps[0].lanes) {
    lane.registers[2] = address(lane.number);
    lane.registers[3] = address(lane.number) >> 32;
  }
  return state;
}

TEST(FindFaultSite, SelectsFirstOfSeveralFaultingThreads) {
  constexpr uint64_t kEnd = 0x600000200000;
  const FaultSite site = find_fault_site(make_chase_state([](uint32_t lane) { return kEnd - 160 + 8 * lane; }),
                                         {{kEnd - kBufferBytes, kBufferBytes}})
                             .value();
  EXPECT_EQ(site.thread, (Inferable<Dim3>{{20}}));
  EXPECT_EQ(site.address, Inferable<uint64_t>{kEnd});
  EXPECT_EQ(site.faulting_thread_count, 12);
}

TEST(FindFaultSite, CountsAllThreadsWhenAllAccessOnePage) {
  const FaultSite site =
      find_fault_site(make_chase_state([](uint32_t lane) { return 0x600000000000 + 8 * lane; })).value();
  EXPECT_EQ(site.thread, (Inferable<Dim3>{{0}}));
  EXPECT_EQ(site.faulting_thread_count, 32);
}

TEST(FindFaultSite, OmitsAmbiguousThreadAndAddress) {
  const dump::State state = make_chase_state([](uint32_t lane) { return lane == 9 ? 0x610000000000 : 0x600000000000; });
  for (const std::vector<AddressRange>& allocations : {std::vector<AddressRange>(), get_first_argument_range(state)}) {
    const FaultSite site = find_fault_site(state, allocations).value();
    EXPECT_EQ(site.block, Dim3{6});
    EXPECT_FALSE(site.thread || site.address) << "either page could be the device's heap";
  }
  EXPECT_EQ(find_fault_site(state, {{0x600000000000, 8}})->thread, (Inferable<Dim3>{{9}}));
}

TEST(FindFaultSite, DetectsWrappedIndexThatFitsItsBuffer) {
  dump::State state = read_dump_state("chase");
  const uint64_t base = get_first_argument_range(state)[0].address;
  constexpr int32_t kIndex = INT32_MIN + 5;
  state = make_chase_state([&](uint32_t lane) { return base + (lane == 9 ? int64_t{kIndex} * 8 : 0); });
  EXPECT_EQ(find_fault_site(state, {{base, (16ULL << 30) + 64}})->wrapped_index, (WrappedIndex{base, kIndex, 8}));
  EXPECT_EQ(find_fault_site(state, {{base, kBufferBytes}})->wrapped_index, std::nullopt);
}

std::vector<std::string> format_frames(const std::vector<symbols::Frame>& frames) {
  std::vector<std::string> names;
  names.reserve(frames.size());
  for (const symbols::Frame& frame : frames) names.push_back(frame.function + ":" + std::to_string(frame.line));
  return names;
}

// The table in dumps/gpu_cases/README.md.
TEST(FindFaultSite, IdentifiesThreadOfEveryFaultClass) {
  const std::vector<std::tuple<std::string, FaultClass, std::vector<std::string>>> cases = {
      {"trap", trap, {"give_up:28"}},
      {"illegal_instruction", illegal_instruction, {"__syncwarp:110", "sync_without_me:32"}},
      {"stack_overflow", stack_overflow, {"descend:16"}},
      {"debug_build", illegal_address, {"load_at<float>:18"}},
      {"called_function", illegal_address, {"called:16", "through_call:19"}},
      {"inline_function", illegal_address, {"__ldg:134", "inner:8", "outer:10", "through_inlined:12"}},
  };
  for (const auto& [name, fault, frames] : cases) {
    SCOPED_TRACE(name);
    const dump::State state = read_dump_state("gpu_cases/" + name);
    const FaultSite site = find_fault_site(state).value();
    EXPECT_EQ(site.fault, fault);
    EXPECT_EQ(format_frames(site.frames), frames);
    EXPECT_EQ(site.block, Dim3{6});
    EXPECT_EQ(site.thread.value().value, Dim3{9});
    if (fault != illegal_address) continue;
    EXPECT_EQ(site.base_parameter, 0);
    EXPECT_EQ(site.address.value().value, get_first_argument_range(state)[0].address + (64ULL << 30));
  }
}

TEST(FindFaultSite, FindsAnInlinedAssertionDespiteAStalePc) {
  const std::vector<std::tuple<std::string, std::string, uint32_t, uint32_t>> cases = {
      {"assert_inlined_member", "index < size", 20, 25},
      {"assert_inlined_in_loop", "", 29, 34},  // another string has the length of its text
  };
  for (const auto& [name, text, line, caller_line] : cases) {
    SCOPED_TRACE(name);
    const FaultSite site = find_fault_site(read_dump_state("gpu_cases/" + name)).value();
    EXPECT_EQ(site.frames.at(0).line, line);
    EXPECT_EQ(site.frames.at(1).line, caller_line);
    EXPECT_EQ(site.assertion.value().line, line);
    EXPECT_EQ(site.assertion.value().text, text);
    EXPECT_EQ(site.thread.value().value, Dim3{9});
  }
}

TEST(FindFaultSite, CountsThreadsInThreeDimensions) {
  const FaultSite site = find_fault_site(read_dump_state("gpu_cases/three_dimensions")).value();
  EXPECT_EQ(site.block, (Dim3{1, 2, 3}));
  EXPECT_EQ(site.thread.value().value, (Dim3{5, 6, 1}));
}

TEST(FindFaultSite, DetectsIndexOverflow) {
  const dump::State state = read_dump_state("gpu_cases/wrapped_index");
  EXPECT_EQ(find_fault_site(state)->wrapped_index,
            (WrappedIndex{get_first_argument_range(state)[0].address, INT32_MIN + 9, 4}));
}

TEST(FindFaultSite, RestoresALostHighHalfOnlyIfOneBufferFits) {
  const dump::State state = read_dump_state("gpu_cases/through_pointer_table");
  constexpr AddressRange kRow{0x110441ff000, 4096}, kAliasedRow{0x120441ff000, 4096};
  const FaultSite site = find_fault_site(state, {kRow}).value();
  EXPECT_EQ(site.thread, (Inferable<Dim3>{{9}, true}));
  EXPECT_EQ(site.address, (Inferable<uint64_t>{kRow.address + 1030 * sizeof(float), true}));
  EXPECT_EQ(site.neighbor_address, kRow.address);
  EXPECT_EQ(find_fault_site(state, {kRow, kAliasedRow})->address, std::nullopt);
  EXPECT_EQ(find_fault_site(state)->address, std::nullopt);
}

TEST(FindFaultSite, ReportsNoWrongValueForTruncatedDump) {
  for (const ExpectedFault& expected : kExpectedFaults) {
    if (expected.dump.starts_with("full_grid")) continue;
    const MappedFile file("dumps/" + expected.dump + ".core");
    const std::string trimmed = dump::trim_dump(file.get_bytes());
    const Bytes bytes = std::as_bytes(std::span(trimmed));
    size_t sites = 0;
    for (size_t size = 0; size < bytes.size(); size += 61) {
      try {
        const dump::State state = dump::read_dump(bytes.first(size));
        EXPECT_NE(state.corruption_message, "");
        if (const auto site = find_fault_site(state)) expect_no_wrong_value(*site, expected), ++sites;
      } catch (const std::runtime_error& error) {
        EXPECT_THAT(error.what(), ::testing::HasSubstr("core dump"));
      }
    }
    EXPECT_GT(sites, 0);
  }
}

RC_GTEST_PROP(FindFaultSite, ParsesOrRejectsCorruptedDump, (const std::vector<std::pair<uint32_t, char>>& changes)) {
  const std::string name = *rc::gen::element<std::string>("far_read", "assert", "hang", "shared");
  std::string file = dump::trim_dump(MappedFile("dumps/" + name + ".core").get_bytes());
  for (const auto& [position, value] : changes) file[position % file.size()] = value;
  try {
    const dump::State state = dump::read_dump(std::as_bytes(std::span(file)));
    find_fault_site(state);
    group_threads(state);
    const std::string again = dump::trim_dump(std::as_bytes(std::span(file)));
    RC_ASSERT(dump::is_dump(std::as_bytes(std::span(again))));
  } catch (const std::runtime_error& error) {
    RC_ASSERT(std::string(error.what()).find("core dump") != std::string::npos);
  }
}

}  // namespace
}  // namespace cuwarden::diagnose
