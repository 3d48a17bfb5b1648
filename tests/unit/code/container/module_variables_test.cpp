#include "code/container/module_variables.h"

#include <set>

#include "unit/code/cubin_fixtures.h"

namespace cuwarden::code {
namespace {

TEST(ListVariables, ExcludesLiteralsAndSharedMemory) {
  const std::string file = read_properties_cubin("debug");
  std::set<std::string> found;
  for (const auto& [name, is_managed] : list_variables(*Cubin::parse_image(to_bytes(file)))) {
    found.insert(std::string(name) + (is_managed ? " managed" : ""));
  }
  EXPECT_EQ(found, (std::set<std::string>{"total", "step", "seen managed", "_ZZ13use_variablesE5calls"}));
}

}  // namespace
}  // namespace cuwarden::code
