#include "unit/dump/dump_fixtures.h"

namespace cuwarden::dump {
namespace {

using ::testing::ElementsAre;

void resize_entries(Elf64_Shdr& header, std::string& contents, size_t size) {
  std::string resized;
  for (size_t offset = 0; offset < contents.size(); offset += header.sh_entsize) {
    std::string entry = contents.substr(offset, header.sh_entsize);
    entry.resize(size, '\xff');
    resized += entry;
  }
  contents = resized;
  header.sh_entsize = size;
}

TEST(ReadDump, ParsesStateOfRealDump) {
  const State state = read_dump(get_string_bytes(read_fixture_dump("far_read")));
  EXPECT_EQ(state.corruption_message, "");
  EXPECT_THAT(state.driver, ::testing::StartsWith("580."));
  const Device& device = state.devices.at(0);
  EXPECT_EQ(device.name, "NVIDIA H100 80GB HBM3");
  EXPECT_EQ(device.sm_version, 90);
  EXPECT_EQ(device.sm_count, 132);
  EXPECT_THAT(device.faults, ElementsAre(SmFault{130, Exception::illegal_address, 0x7f77d37acd40}));

  const Grid& grid = device.grids.at(0);
  EXPECT_EQ(grid.size, (Dim3{8, 1, 1}));
  EXPECT_EQ(grid.block_size, (Dim3{128, 1, 1}));
  EXPECT_EQ(code::read_value<uint64_t>(grid.parameters), 0x7f77cbe00000);
  ASSERT_EQ(device.functions.size(), 1);
  EXPECT_EQ(device.functions[0].name, "_Z7load_atPKfPfxi");
  EXPECT_EQ(device.functions[0].parameters.at(3), (Parameter{24, 4}));
  EXPECT_THAT(device.frames.at(0x7f77d37acd40),
              ElementsAre(symbols::Frame{"load_at", "/home/user/examples/faults.cu", 20}));

  ASSERT_EQ(device.warps.size(), 4);
  EXPECT_TRUE(device.warps[0].has_faulted());
  EXPECT_EQ(device.warps[0].block, (Dim3{6, 0, 0}));
  EXPECT_EQ(device.warps[0].lanes.at(9).registers.at(7), 777);
  EXPECT_FALSE(device.warps[1].has_faulted());
  EXPECT_TRUE(device.warps[1].lanes.at(9).registers.empty());
}

TEST(ReadDump, SupportsEntrySizesOfNewerDrivers) {
  const std::string dump = read_fixture_dump("far_read");
  const std::string newer = edit_sections(dump, [](SectionType, Elf64_Shdr& header, std::string& contents) {
    if (header.sh_entsize > 4) resize_entries(header, contents, header.sh_entsize + 24);
  });
  EXPECT_TRUE(read_dump(get_string_bytes(newer)) == read_dump(get_string_bytes(dump)));
}

TEST(ReadDump, SupportsEntrySizesOfOlderDrivers) {
  const std::map<SectionType, size_t> sizes = {{SectionType::sms, 8},
                                               {SectionType::blocks, 24},
                                               {SectionType::warps, 32},
                                               {SectionType::lanes, 48},
                                               {SectionType::grids, 104}};
  const std::string dump = read_fixture_dump("far_read");
  const std::string older = edit_sections(dump, [&](SectionType type, Elf64_Shdr& header, std::string& contents) {
    if (sizes.contains(type)) resize_entries(header, contents, sizes.at(type));
  });
  const Device device = read_dump(get_string_bytes(older)).devices.at(0);
  EXPECT_TRUE(device.faults.empty());
  EXPECT_EQ(device.warps.at(0).shared_bytes, std::nullopt);
  EXPECT_TRUE(device.warps[0].lanes == read_dump(get_string_bytes(dump)).devices[0].warps[0].lanes);
}

TEST(ReadDump, ReportsCauseForUnreadableDump) {
  const std::string dump = read_fixture_dump("chase");
  EXPECT_THAT([] { read_dump({}); }, throws_error_containing("empty"));
  EXPECT_THAT([] { read_dump(get_string_bytes(read_file("dumps/faults.cu"))); },
              throws_error_containing("not a GPU core dump"));
  EXPECT_THAT([] { read_dump(MappedFile("/proc/self/exe").get_bytes()); },
              throws_error_containing("not a GPU core dump"));
  EXPECT_THAT([&] { read_dump(get_string_bytes(dump).first(200 << 10)); },
              throws_error_containing("truncated after 200 KiB"));
  const std::string newer_format =
      edit_sections(trim_dump(get_string_bytes(dump)), [](SectionType type, Elf64_Shdr&, std::string& contents) {
        if (type == SectionType::trimmed) ++contents[0];
      });
  EXPECT_THAT([&] { read_dump(get_string_bytes(newer_format)); }, throws_error_containing("use a newer release"));
}

TEST(ReadDump, ReadsDataBeforeTruncation) {
  const std::string dump = read_fixture_dump("chase");
  const Bytes truncated = get_string_bytes(dump).first(dump.size() - 2000);
  const State state = read_dump(truncated);
  EXPECT_THAT(state.corruption_message, HasSubstr("truncated"));
  EXPECT_EQ(state.devices.at(0).functions.at(0).name, "_Z5chasePKPKxPxi");
  EXPECT_TRUE(read_dump(get_string_bytes(trim_dump(truncated))) == state);
}

}  // namespace
}  // namespace cuwarden::dump
