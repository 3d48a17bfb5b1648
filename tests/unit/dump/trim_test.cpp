#include "unit/dump/dump_fixtures.h"

namespace cuwarden::dump {
namespace {

TEST(TrimDump, PreservesStateOfEveryFixture) {
  for (const auto& entry : fs::directory_iterator("dumps")) {
    if (entry.path().extension() != ".core") continue;
    const MappedFile file(entry.path());
    const std::string reduced = trim_dump(file.get_bytes());
    EXPECT_TRUE(read_dump(get_string_bytes(reduced)) == read_dump(file.get_bytes())) << entry.path();
    EXPECT_LT(reduced.size(), file.get_bytes().size() / 4) << entry.path();
    EXPECT_EQ(trim_dump(get_string_bytes(reduced)).size(), reduced.size()) << entry.path();
  }
}

TEST(TrimDump, DropsMemoryContents) {
  const std::string dump =
      edit_sections(read_fixture_dump("chase"), [](SectionType type, Elf64_Shdr& header, std::string& contents) {
        if (type != SectionType::blocks || !contents.empty()) return;
        header.sh_type = SHT_LOUSER + 1 + header.sh_info % 4;  // managed, global, local and shared memory
        contents = "a secret";
      });
  ASSERT_THAT(dump, HasSubstr("a secret"));
  EXPECT_EQ(trim_dump(get_string_bytes(dump)).find("a secret"), std::string::npos);
}

// More sections than an ELF header can count.
TEST(TrimDump, TrimsDumpOfFullyOccupiedGpu) {
  ElfWriter writer(code::read_value<Elf64_Ehdr>(get_string_bytes(read_fixture_dump("hang"))));
  const auto add_table = [&]<class Entry>(SectionType type, const std::vector<Entry>& entries, uint32_t parent,
                                          uint32_t entry) {
    const code::Section section_template{
        .header = {.sh_type = static_cast<uint32_t>(type), .sh_entsize = sizeof(Entry)}};
    return writer.add_section("", section_template, std::as_bytes(std::span(entries)), parent, entry);
  };
  const uint32_t sms = add_table(SectionType::sms, std::vector<format::Sm>(132),
                                 add_table(SectionType::devices, std::vector<format::Device>(1), 0, 0), 0);
  for (uint32_t sm = 0; sm < 132; ++sm) {
    const uint32_t blocks = add_table(SectionType::blocks, std::vector{format::Block{1, {sm}}}, sms, sm);
    const uint32_t warps = add_table(SectionType::warps, std::vector(64, format::Warp{.valid = ~0U}), blocks, 0);
    for (uint32_t warp = 0; warp < 64; ++warp) {
      std::vector<format::Lane> lanes(32);
      for (uint32_t n = 0; n < 32; ++n)
        lanes[n] = {n == sm ? 16U : 32U, 0, n, {warp * 32 + n}, Exception::none, warp % 4 == 0};
      const uint32_t table = add_table(SectionType::lanes, lanes, warps, warp);
      for (uint32_t n = 0; n < 32 * lanes[0].depth; ++n)
        add_table(SectionType::calls, std::vector{format::Call{0, n / 20 + 1}}, table, n);
    }
  }
  const std::string dump = writer.build_file(), reduced = trim_dump(get_string_bytes(dump));
  const State state = read_dump(get_string_bytes(reduced));
  EXPECT_EQ(state.devices.at(0).warps.size(), 8448);
  EXPECT_EQ(state.devices[0].warps.back().lanes.at(31).thread[0], 2047);
  EXPECT_TRUE(state == read_dump(get_string_bytes(dump)));
  EXPECT_LT(reduced.size(), 3 << 20);
  EXPECT_TRUE(filter_in_chunks(dump) == dump);
}

}  // namespace
}  // namespace cuwarden::dump
