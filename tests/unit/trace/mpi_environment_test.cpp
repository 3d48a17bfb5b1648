#include "trace/mpi_environment.h"

#include <gmock/gmock.h>

namespace cuwarden::trace {
namespace {

using Environment = std::vector<std::string>;

TEST(FindRank, UsesLauncherPrecedenceAndSkipsInvalidValues) {
  EXPECT_EQ(find_rank(Environment{"PMIX_RANK=1", "RANK=7"}), 7);
  EXPECT_EQ(find_rank(Environment{"RANK=", "PMIX_RANK=1", "PMI_RANK=2"}), 2);
  EXPECT_EQ(find_rank(Environment{"LOCAL_RANK=1", "RANK=x"}), std::nullopt);
}

}  // namespace
}  // namespace cuwarden::trace
