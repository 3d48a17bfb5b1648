#include "selftest/json.h"

#include <gtest/gtest.h>

namespace cuwarden::selftest {
namespace {

TEST(ResultJson, PreservesAll64BitsAndOmitsUnknownValues) {
  const Result result{.uuid = "GPU-1",
                      .level = Level::burn,
                      .verdict = Verdict::fail,
                      .failures = {{.unit = "memory", .found = ~uint64_t{0}}}};
  const Json json = to_json(result, kResultFields);
  EXPECT_EQ(json.find_member("failures")->to_string(), R"([{"unit":"memory","found":"0xffffffffffffffff","count":1}])");
  EXPECT_EQ(to_json(from_json<Result>(json, kResultFields), kResultFields).to_string(), json.to_string());
}

TEST(ResultJson, WritesKeysAbsentFromGoldenFiles) {
  const std::string text =
      R"({"unit":"memory","summary":"wrong","sm":1,"address":"0x2","aliases":"0x3","expected":"0x4","found":"0x5","count":6})";
  const Result result{.failures = {{.unit = "memory",
                                    .summary = "wrong",
                                    .sm = 1,
                                    .address = 2,
                                    .aliased_address = 3,
                                    .expected = 4,
                                    .found = 5,
                                    .count = 6}}};
  EXPECT_EQ(to_json(result, kResultFields).find_member("failures")->to_string(), "[" + text + "]");
}

}  // namespace
}  // namespace cuwarden::selftest
