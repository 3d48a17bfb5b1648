#include "selftest/images.h"

#include <gtest/gtest.h>

#include "base/subprocess.h"
#include "selftest/functional_units.h"
#include "support/temporary_directory.h"

namespace cuwarden::selftest {
namespace {

TEST(Images, ContainKernelsForTuringAndLater) {
  EXPECT_TRUE(list_images(70).empty());
  for (const int capability : {75, 80, 86, 89, 90, 100, 120, 130}) {
    const std::string ptx = list_images(capability).at(0).ptx;
    for (const Unit& unit : list_units()) {
      const bool has_kernel = ptx.find(".entry " + get_kernel_name(unit.name) + "(") != std::string::npos;
      EXPECT_EQ(has_kernel, capability >= unit.first_capability && capability <= unit.last_capability) << unit.name;
    }
  }
}

// The assembler rejects an instruction that is newer than the declared version.
TEST(Images, AssembleWithDeclaredPtxVersion) {
  const testing::TemporaryDirectory directory;
  for (const Image& image : list_images(90)) {
    const std::string ptx = image.get_portable_ptx();
    EXPECT_NE(ptx.find(std::string("\n.version ") + image.oldest_ptx_version + "\n.target"), std::string::npos);
    replace_file(directory / "old.ptx", ptx);
    const SubprocessResult assembled =
        run_subprocess({{NVCC, "-cubin", "-arch=sm_90a", directory / "old.ptx", "-o", directory / "old.cubin"},
                        std::chrono::minutes(2)});
    EXPECT_TRUE(assembled.has_succeeded()) << assembled.stderr_text;
  }
}

}  // namespace
}  // namespace cuwarden::selftest
