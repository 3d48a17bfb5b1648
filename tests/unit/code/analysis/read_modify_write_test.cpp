#include "code/analysis/read_modify_write.h"

#include "unit/code/cubin_fixtures.h"

namespace cuwarden::code {
namespace {

class FindReadModifyWrite : public IndexedCubinTest {
 protected:
  std::optional<AddressOverlap> find_overlap(std::string_view name) const {
    return find_read_modify_write(index_, *index_.find_kernel(name)).transform([](const ReadModifyWrite& update) {
      return update.overlap;
    });
  }
};

TEST_P(FindReadModifyWrite, RanksUpdatesByAddressOverlap) {
  EXPECT_EQ(find_overlap("count_up"), AddressOverlap::certain);
  EXPECT_EQ(find_overlap("histogram"), AddressOverlap::data_dependent);
  EXPECT_EQ(find_overlap("add_one"), AddressOverlap::possible);
  EXPECT_EQ(find_overlap("sum_blocks"), AddressOverlap::possible);
  EXPECT_EQ(find_overlap("add_atomically"), std::nullopt);
  EXPECT_EQ(find_overlap("keep_pointer"), std::nullopt);
  if (GetParam() == std::string_view("debug")) return;  // it accesses shared memory by generic addresses
  EXPECT_EQ(find_overlap("count_in_shared"), AddressOverlap::certain);
  EXPECT_EQ(find_overlap("omit_barrier"), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Builds, FindReadModifyWrite, kPropertiesBuilds);

}  // namespace
}  // namespace cuwarden::code
