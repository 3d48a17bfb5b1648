#include "unit/incident/session_fixture.h"

namespace cuwarden::incident {
namespace {

TEST_F(SessionTest, OmitsSourceModifiedAfterStart) {
  add_launch(1, add_python_stack(2));
  EXPECT_FALSE(collect_incident(session, {.start_time = time(nullptr)}).sources.empty());
  EXPECT_TRUE(collect_incident(session, {.start_time = time(nullptr) - 3600}).sources.empty());
}

}  // namespace
}  // namespace cuwarden::incident
