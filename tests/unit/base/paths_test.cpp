#include "base/paths.h"

#include <gmock/gmock.h>

namespace cuwarden {
namespace {

TEST(StateDirectory, PrefersOwnVariableThenAbsoluteXdgPathThenHome) {
  static std::map<std::string, std::string> environment;
  const auto resolve_directory = [] {
    return resolve_state_directory([](const char* name) { return environment[name]; }, "/home/u");
  };
  environment = {{"XDG_STATE_HOME", "relative"}};
  EXPECT_EQ(resolve_directory(), "/home/u/.local/state/cuwarden");
  environment["XDG_STATE_HOME"] = "/state";
  EXPECT_EQ(resolve_directory(), "/state/cuwarden");
  environment["CUWARDEN_STATE_DIR"] = "own";
  EXPECT_EQ(resolve_directory(), fs::current_path() / "own");
}

}  // namespace
}  // namespace cuwarden
