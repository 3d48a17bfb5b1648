#include "code/analysis/value_use.h"

#include <gmock/gmock.h>

#include "unit/code/checked_fixtures.h"

namespace cuwarden::code {
namespace {

// Of the kernel's first load of 8 bytes from global memory.
LoadUse find_load_use(int sm, std::string_view name) {
  const CheckedFixture fixture(std::format("{}/uses_{}.cubin", VALUE_USE_CUBINS, sm));
  const CodeEditor editor(get_function(fixture.cubin, name).code, sm, {}, false);
  std::optional<size_t> load;
  for (size_t index = 0; index < editor.get_graph().size(); ++index) {
    const auto& memory = editor.get_graph()[index].memory;
    if (!load && memory && memory->space == AddressSpace::global && memory->width == 8) load = index;
  }
  return find_value_uses(editor.get_graph(), editor.get_words(), sm).of_load[load.value()];
}

TEST(FindValueUses, TellsUsesFromCopiesAndDiscardedValues) {
  const std::pair<const char*, LoadUse> cases[] = {
      {"copy_pair", {0b00, 0b00}},
      {"add_to_second", {0b10, 0b00}},
      {"index_with_first", {0b01, 0b00}},
      {"branch_on_second", {0b10, 0b00}},
      {"sum_in_loop", {0b11, 0b00}},
      {"store_sum_conditionally", {0b00, 0b00}},
      {"select_second", {0b01, 0b00}},
      {"scale_floats", {0b11, 0b11}},
      {"scale_double", {0b10, 0b10}},
      {"store_product_conditionally", {0b00, 0b11}},
      {"share_sum", {0b11, 0b00}},
      {"scale_through_shared", {0b00, 0b11}},
      {"load_and_store_conditionally", {0b11, 0b00}},
  };
  for (const int sm : {75, 90, 120}) {
    for (const auto& [name, expected] : cases) {
      const LoadUse use = find_load_use(sm, name);
      EXPECT_EQ(use.used_words, expected.used_words) << name << " on sm_" << sm;
      EXPECT_EQ(use.float_words, expected.float_words) << name << " on sm_" << sm;
    }
  }
}

}  // namespace
}  // namespace cuwarden::code
