#include "code/analysis/pointer_origin.h"

#include <gmock/gmock.h>

#include "unit/code/analysis/test_kernel.h"

namespace cuwarden::code {
namespace {

using ::testing::ElementsAre;

TEST(FindPointerOrigin, FindsParametersThatAddressDerivesFrom) {
  for (const int sm : kArchitectures) {
    const auto find_origin = [&](const char* name) {
      const TestKernel kernel(sm, name, 2);
      return find_pointer_origins(kernel.graph).of_access.at(kernel.access);
    };
    const auto make_source = [&](uint32_t offset) {
      return PointerSource{.offset = Cubin::get_parameters_offset(sm) + offset};
    };
    EXPECT_THAT(find_origin("gather").certain, ElementsAre(make_source(8))) << sm;
    EXPECT_FALSE(find_origin("gather").has_loaded_term) << sm;
    EXPECT_THAT(find_origin("guarded").certain, ElementsAre(make_source(0), make_source(8))) << sm;
    EXPECT_THAT(find_origin("indirect").certain, ElementsAre(make_source(16))) << sm;
    EXPECT_TRUE(find_origin("indirect").has_loaded_term) << sm;
  }
}

}  // namespace
}  // namespace cuwarden::code
