// Tests code/container/dump_filter.h, by reading its output back.
#include "unit/dump/dump_fixtures.h"

namespace cuwarden::dump {
namespace {

TEST(FilterDump, PreservesStateOfEveryFixture) {
  for (const auto& entry : fs::recursive_directory_iterator("dumps")) {
    if (entry.path().extension() != ".core") continue;
    const std::string dump = read_file(entry.path());
    EXPECT_TRUE(read_dump(get_string_bytes(filter_in_chunks(dump))) == read_dump(get_string_bytes(dump)))
        << entry.path();
    EXPECT_EQ(code::has_assertion_exception(get_string_bytes(filter_in_chunks(dump))),
              entry.path().stem().native().starts_with("assert"))
        << entry.path();
  }
}

TEST(FilterDump, KeepsOnlyInFlightKernelsWhenOverBudget) {
  const std::string dump = read_fixture_dump("far_read");
  const auto is_faulting_kernel = [](std::string_view kernel) { return kernel == "_Z7load_atPKfPfxi"; };
  const std::string reduced = filter_in_chunks(dump, {0, kLargeBudget, is_faulting_kernel});
  EXPECT_TRUE(read_dump(get_string_bytes(reduced)) == read_dump(get_string_bytes(dump)));
  EXPECT_LT(reduced.size(), dump.size() / 3);

  const Device without_code =
      read_dump(get_string_bytes(filter_in_chunks(dump, {0, 0, is_faulting_kernel}))).devices.at(0);
  EXPECT_TRUE(without_code.functions.empty());
  EXPECT_TRUE(without_code.warps == read_dump(get_string_bytes(dump)).devices[0].warps);
}

TEST(FilterDump, FindsCubinAtAnyStreamOffset) {
  const std::string dump = read_fixture_dump("far_read");
  const code::Elf elf = code::Elf::parse_image(get_string_bytes(dump)).value();
  const Elf64_Shdr cubin = elf.find_section(".cudbg.relfimg.dev0.ctx0").value().header;
  for (size_t padding = (64 << 10) - 8; padding < (64 << 10) + 8; ++padding) {
    Elf64_Ehdr header = elf.get_header();
    header.e_shoff = sizeof header + padding + cubin.sh_size;
    const std::string start = std::string(reinterpret_cast<const char*>(&header), sizeof header).append(padding, 'x');
    EXPECT_EQ(filter_in_chunks(start + dump.substr(cubin.sh_offset, cubin.sh_size), {kLargeBudget, 0}).size(),
              start.size());
  }
}

TEST(FilterDump, PreservesTruncatedAndUnrecognizedInput) {
  const std::string dump = read_fixture_dump("chase");
  EXPECT_THAT([&] { read_dump(get_string_bytes(filter_in_chunks(dump.substr(0, 200 << 10)))); },
              throws_error_containing("truncated"));
  EXPECT_THAT(read_dump(get_string_bytes(filter_in_chunks(dump.substr(0, dump.size() - 2000)))).corruption_message,
              HasSubstr("truncated"));
  EXPECT_EQ(filter_in_chunks(dump.substr(1)), dump.substr(1));
  EXPECT_EQ(filter_in_chunks(""), "");
}

}  // namespace
}  // namespace cuwarden::dump
