// Loads, edits and filters the dumps in tests/fixtures/dumps.
#pragma once

#include <gmock/gmock.h>

#include "base/files.h"
#include "code/container/dump_filter.h"
#include "code/container/elf_writer.h"
#include "dump/dump.h"

namespace cuwarden::dump {

using code::ElfWriter;
using format::SectionType;
using ::testing::HasSubstr;

inline std::string read_fixture_dump(const std::string& name) { return read_file("dumps/" + name + ".core"); }

inline auto throws_error_containing(const char* text) {
  return ::testing::ThrowsMessage<std::runtime_error>(HasSubstr(text));
}

// Returns a copy of `dump` with `edit_section` applied to every section.
inline std::string edit_sections(const std::string& dump,
                                 const std::function<void(SectionType, Elf64_Shdr&, std::string&)>& edit_section) {
  const code::Elf elf = code::Elf::parse_image(get_string_bytes(dump)).value();
  ElfWriter writer(elf.get_header());
  for (uint32_t index = 1; index < elf.get_section_count(); ++index) {
    code::Section section = elf.get_section(index);
    std::string contents(reinterpret_cast<const char*>(section.bytes.data()), section.bytes.size());
    edit_section(SectionType{section.header.sh_type}, section.header, contents);
    writer.add_section(elf.get_section_name(section), section, get_string_bytes(contents), section.header.sh_link,
                       section.header.sh_info);
  }
  return writer.build_file();
}

inline constexpr uint64_t kLargeBudget = 1 << 30;

// Streams `dump` through the filter in chunks of an unaligned size.
inline std::string filter_in_chunks(std::string_view dump,
                                    const code::CodeBudget& budget = {kLargeBudget, kLargeBudget}) {
  std::string output;
  const auto read_chunk = [&](std::span<std::byte> destination) {
    const size_t count =
        dump.copy(reinterpret_cast<char*>(destination.data()), std::min<size_t>(destination.size(), 4099));
    dump.remove_prefix(count);
    return count;
  };
  const auto write_at = [&](uint64_t offset, Bytes chunk) {
    output.replace(offset, chunk.size(), reinterpret_cast<const char*>(chunk.data()), chunk.size());
    return true;
  };
  EXPECT_TRUE(code::filter_dump(read_chunk, write_at, budget));
  EXPECT_TRUE(dump.empty());
  return output;
}

}  // namespace cuwarden::dump
