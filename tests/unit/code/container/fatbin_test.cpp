#include "code/container/fatbin.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <format>

#include "unit/code/cuda_tools.h"

namespace cuwarden::code {
namespace {

std::string make_small_ptx() {
  std::string ptx = ".version 9.0\n.target sm_75\n.address_size 64\n";
  for (int i = 0; i < 8; ++i) ptx += std::format(".visible .entry kernel{}()\n{{\nret;\n}}\n", i);
  return ptx;
}

std::string make_fatbin(std::string_view options) {
  return run_tool(std::format("cp in in.ptx && '" CUDA_BIN "/nvcc' -fatbin in.ptx -o out {}", options),
                  make_small_ptx());
}

const std::string& get_sample_fatbin() {
  static const std::string fatbin =
      make_fatbin("-gencode arch=compute_75,code=[sm_75,sm_90,compute_75] -Xfatbin -compress-all");
  return fatbin;
}

class Compression : public ::testing::TestWithParam<const char*> {};

TEST_P(Compression, DecompressesEntries) {
  const std::string fatbin =
      make_fatbin(std::format("-gencode arch=compute_75,code=[sm_90,compute_75] {}", GetParam()));
  const auto entries = parse_fatbin_entries(to_bytes(fatbin));
  ASSERT_EQ(entries.size(), 2);
  const Buffer cubin = decompress_entry(*select_entry(entries, ImageKind::cubin, 90)).value();
  ASSERT_EQ(get_image_kind(cubin), ImageKind::cubin);
  EXPECT_TRUE(Elf::parse_image(cubin)->find_section(".text.kernel7"));
  EXPECT_EQ(get_image_bytes(cubin.data()).size(), cubin.size());
  EXPECT_THAT(get_text(decompress_entry(*select_entry(entries, ImageKind::ptx, 90)).value()),
              ::testing::HasSubstr(".entry kernel7"));
}

INSTANTIATE_TEST_SUITE_P(NoneLz4Zstd, Compression,
                         ::testing::Values("--compress-mode=none", "-Xfatbin -compress-all --compress-mode=speed",
                                           "-Xfatbin -compress-all --compress-mode=size"));

TEST(Fatbin, SelectsNewestAndMostSpecificCompatibleEntry) {
  const std::string fatbin = make_fatbin(
      "-gencode arch=compute_75,code=[sm_80,sm_86,sm_90,compute_75] -gencode "
      "arch=compute_90a,code=[sm_90a,compute_90a] "
      "-gencode arch=compute_100f,code=[sm_100f,compute_100f] -gencode arch=compute_100a,code=sm_100a");
  const auto entries = parse_fatbin_entries(to_bytes(fatbin));
  const auto format_selected_entry = [&](ImageKind kind, int sm) {
    const FatbinEntry* entry = select_entry(entries, kind, sm);
    return entry ? std::format("{}{}", entry->sm, std::array{"", "f", "a"}[static_cast<int>(entry->portability)]) : "-";
  };
  std::string cubins, ptx;
  for (const int sm : {70, 75, 80, 89, 90, 100, 103, 120}) {
    cubins += format_selected_entry(ImageKind::cubin, sm) + ' ';
    ptx += format_selected_entry(ImageKind::ptx, sm) + ' ';
  }
  EXPECT_EQ(cubins, "- - 80 86 90a 100a 100f - ");
  EXPECT_EQ(ptx, "- 75 75 75 90a 100f 100f 75 ");
}

TEST(Fatbin, SelectsNoEntryOnTie) {
  const std::vector<FatbinEntry> entries(2, {.kind = ImageKind::cubin, .sm = 90});
  EXPECT_EQ(select_entry(entries, ImageKind::cubin, 90), nullptr);
}

TEST(Fatbin, ComputesImageSizeThroughWrapper) {
  const struct {
    uint32_t magic = 0x466243b1, version = 1;
    const void* fatbin = get_sample_fatbin().data();
  } wrapper;
  EXPECT_EQ(get_image_bytes(&wrapper).data(), wrapper.fatbin);
  EXPECT_EQ(get_image_bytes(&wrapper).size(), get_sample_fatbin().size());
  EXPECT_EQ(get_image_kind(get_image_bytes(get_kernels_ptx().c_str())), ImageKind::ptx);
  EXPECT_EQ(get_image_kind(get_image_bytes("")), ImageKind::unknown);
  EXPECT_TRUE(get_image_bytes(nullptr).empty());
}

TEST(Fatbin, RebuildsFromItsEntries) {
  Buffer same, replaced;
  for (const FatbinEntry& entry : parse_fatbin_entries(to_bytes(get_sample_fatbin()))) {
    append_entry(same, entry);
    append_entry(replaced, entry, to_bytes("other"));
  }
  EXPECT_TRUE(std::ranges::equal(same, to_bytes(get_sample_fatbin())));
  const auto entries = parse_fatbin_entries(replaced);
  EXPECT_EQ(get_text(decompress_entry(*select_entry(entries, ImageKind::cubin, 75)).value()), "other");
}

TEST(Fatbin, HasNoEntriesWhenTruncated) {
  for (size_t size = 0; size < get_sample_fatbin().size(); ++size)
    EXPECT_TRUE(parse_fatbin_entries(to_bytes(get_sample_fatbin()).first(size)).empty());
}

TEST(Fatbin, ReportsWhyAnEntryCannotBeDecompressed) {
  const FatbinEntry entry = parse_fatbin_entries(to_bytes(get_sample_fatbin())).at(0);
  const auto decompress_with_field = [&](size_t offset, uint64_t value) {
    Buffer header(entry.header.begin(), entry.header.end());
    std::memcpy(&header[offset], &value, sizeof value);
    return decompress_entry({.header = header, .payload = entry.payload});
  };
  constexpr size_t kObfuscationOffset = 48, kDecompressedSizeOffset = 56;
  EXPECT_EQ(decompress_with_field(kObfuscationOffset, 1), std::unexpected(DecompressionError::unknown_encoding));
  EXPECT_EQ(decompress_with_field(kDecompressedSizeOffset, kMaxDecompressedBytes + 1),
            std::unexpected(DecompressionError::too_large));
  EXPECT_EQ(decompress_with_field(kDecompressedSizeOffset, 1), std::unexpected(DecompressionError::corrupted));
}

RC_GTEST_PROP(Fatbin, StaysInBoundsOfCorruptedFatbin, (const std::vector<std::pair<uint16_t, char>>& corruptions)) {
  std::string fatbin = get_sample_fatbin();
  for (const auto& [position, value] : corruptions) fatbin[position % fatbin.size()] = value;
  for (const FatbinEntry& entry : parse_fatbin_entries(to_bytes(fatbin))) {
    RC_ASSERT(std::to_address(entry.payload.end()) <= std::to_address(to_bytes(fatbin).end()));
    RC_ASSERT(decompress_entry(entry).value_or(Buffer()).size() <= kMaxDecompressedBytes);
  }
}

}  // namespace
}  // namespace cuwarden::code
