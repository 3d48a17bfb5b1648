#include "code/container/cubin.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "unit/code/cubin_fixtures.h"

namespace cuwarden::code {
namespace {

using ::testing::ElementsAre;

TEST(Cubin, ListsKernelsAndParameters) {
  for (const int sm : kArchitectures) {
    const std::string file = read_cubin_file(sm);
    const Cubin cubin = Cubin::parse_image(std::as_bytes(std::span(file))).value();
    EXPECT_EQ(cubin.get_sm(), sm);
    const Function guarded = get_function(cubin, "guarded");
    EXPECT_TRUE(guarded.is_kernel);
    EXPECT_THAT(cubin.list_parameters(guarded), ElementsAre(Parameter{0, 8}, Parameter{8, 8}, Parameter{16, 4}));
    const Function subroutine = get_function(cubin, "$_Z7controlPViPiim$_Z7descendiPKi");
    EXPECT_FALSE(subroutine.is_kernel);
    EXPECT_GT(subroutine.address, 0);
  }
}

TEST(Cubin, ReadsTheArchitectureOfTheOlderAbi) {
  std::string file = read_cubin_file(80);
  const uint32_t flags = 0x500550;  // as CUDA 12 writes them for sm_80
  file[EI_ABIVERSION] = 7;
  std::memcpy(&file[offsetof(Elf64_Ehdr, e_flags)], &flags, sizeof flags);
  EXPECT_EQ(Cubin::parse_image(std::as_bytes(std::span(file)))->get_sm(), 80);
}

RC_GTEST_PROP(Cubin, StaysInBoundsOfCorruptedFile, (const std::vector<std::pair<uint16_t, uint8_t>>& changes)) {
  std::string file = read_cubin_file(90);
  const size_t table = read_value<Elf64_Ehdr>(std::as_bytes(std::span(file))).e_shoff;
  for (const auto& [position, value] : changes)
    file[position % 2 == 0 ? position % 8192 : table + position % (file.size() - table)] = value;
  const Bytes bytes = std::as_bytes(std::span(file));
  if (const auto cubin = Cubin::parse_image(bytes)) {
    for (const Function& function : cubin->list_functions()) {
      RC_ASSERT(function.code.data() >= bytes.data() &&
                std::to_address(function.code.end()) <= std::to_address(bytes.end()));
      cubin->list_parameters(function);
    }
  }
}

}  // namespace
}  // namespace cuwarden::code
