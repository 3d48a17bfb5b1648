#include "agent/record/address_table.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <memory>
#include <vector>

namespace cuwarden::agent {
namespace {

RC_GTEST_PROP(AddressTable, MatchesStdMap, (const std::vector<std::pair<uint8_t, uint8_t>>& steps)) {
  AddressTable<int> table;
  std::map<uint64_t, int> model;
  for (const auto& [address_seed, choice] : steps) {
    const uint64_t address = address_seed % 16;
    const int previous_value = model.contains(address) ? model[address] : 0;
    RC_ASSERT(table.get_value(address) == previous_value);
    if (choice % 3 == 0) {
      RC_ASSERT(table.take_value(address) == previous_value);
      model.erase(address);
    } else if (choice % 3 == 1) {
      RC_ASSERT(table.exchange_value(address, choice) == previous_value);
      model[address] = choice;
    } else {
      const auto next = model.upper_bound(address);
      RC_ASSERT(table.find_last_up_to(address) == (next != model.begin() ? std::prev(next)->second : 0));
    }
  }
  table.for_each([&](int value) { RC_ASSERT(value == model.extract(model.begin()).mapped()); });
  RC_ASSERT(model.empty());
}

TEST(AddressTable, PreservesEntriesWhenResized) {
  AddressTable<uint64_t> table;
  for (uint64_t i = 1; i <= 30'000; ++i) {
    table.exchange_value(i * 512, i);
    if (i % 3 == 0) table.take_value((i - 1) * 512);
    if (i % 6 == 0) table.find_last_up_to((i - 1) * 512);
  }
  for (uint64_t i = 1; i <= 30'000; ++i) {
    ASSERT_EQ(table.get_value(i * 512), i % 3 == 2 ? 0 : i);
    ASSERT_EQ(table.find_last_up_to(i * 512 + 7), i % 3 == 2 ? i - 1 : i);
  }
}

TEST(AddressTable, ReclaimsRemovedBucketsAndPreservesValues) {
  struct Counted {
    std::shared_ptr<int> reference = get_counter();
    int value = 0;

    static const std::shared_ptr<int>& get_counter() {
      static const auto shared = std::make_shared<int>();
      return shared;
    }
    explicit operator bool() const { return value != 0; }
  };
  AddressTable<Counted> table;
  table.exchange_value(1, {.value = 7});
  for (uint64_t address = 2; address < 40'000; ++address) {
    table.exchange_value(address, {.value = 1});
    table.take_value(address);
  }
  EXPECT_LT(Counted::get_counter().use_count(), 10'000);
  EXPECT_EQ(table.get_value(1).value, 7);
  EXPECT_EQ(table.find_last_up_to(50'000).value, 7);
}

}  // namespace
}  // namespace cuwarden::agent
