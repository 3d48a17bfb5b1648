#include "base/json.h"

#include <gmock/gmock.h>

#include <map>

namespace cuwarden {
namespace {

using ::testing::HasSubstr;
using ::testing::StrEq;
using ::testing::ThrowsMessage;

enum class Color { red, green };
constexpr auto kColorNames = std::to_array<EnumName<Color>>({{Color::green, "go"}, {Color::red, "stop"}});

struct Point {
  uint8_t x = 0;
  std::optional<uint64_t> address;
};

struct Shape : Point {
  Color color = Color::red;
  std::string name;
  std::map<uint32_t, std::vector<Point>> paths;
};

const FieldTable<Point> kPointFields{Omit::if_null,
                                     {{"column", &Point::x, Omit::never}, {"address", &Point::address, kHexCodec}}};
const FieldTable<Shape> kShapeFields{Omit::if_empty,
                                     {{"title", &Shape::name},
                                      kPointFields,
                                      {"signal", &Shape::color, kColorNames},
                                      {"paths", &Shape::paths, kPointFields}}};

void expect_format_error(std::string_view text, const char* message) {
  EXPECT_THAT([&] { from_json<Shape>(Json::parse_text(text), kShapeFields); },
              ThrowsMessage<FormatError>(StrEq(message)));
}

TEST(FieldTable, UsesTheKeysAndTheOrderOfTheTable) {
  const Shape shape{{1, UINT64_MAX}, Color::green, "a", {{7, {{2}}}}};
  const std::string text =
      R"({"title":"a","column":1,"address":"0xffffffffffffffff","signal":"go","paths":{"7":[{"column":2}]}})";
  EXPECT_EQ(to_json(shape, kShapeFields).to_string(), text);
  EXPECT_EQ(to_json(from_json<Shape>(Json::parse_text(text), kShapeFields), kShapeFields).to_string(), text);
}

TEST(FieldTable, IgnoresUnknownKeysAndKeepsDefaultsForAbsentOnes) {
  const auto shape = from_json<Shape>(Json::parse_text(R"({"column": 3, "added_later": [1]})"), kShapeFields);
  EXPECT_EQ(to_json(shape, kShapeFields).to_string(), R"({"column":3,"signal":"stop"})");
}

TEST(FieldTable, NamesTheKeyAndTheValueInAnError) {
  expect_format_error("[]", "wrong type: expected an object, found []");
  expect_format_error("{}", "column: the key is missing");
  expect_format_error(R"({"title": 5})", "title: wrong type: expected a string, found 5");
  expect_format_error(R"({"column": -1})", "column: out of range: expected 0 to 255, found -1");
  expect_format_error(R"({"column": 1, "signal": "red"})", R"(signal: expected a known name, found "red")");
  expect_format_error(R"({"column": 1, "paths": {"7": [{"column": 1}, {"column": 256}]}})",
                      "paths.7.1.column: out of range: expected 0 to 255, found 256");
  expect_format_error(R"({"column": 1, "paths": {"x": []}})",
                      R"(paths.x: expected a base-10 number up to 4294967295, found "x")");
}

TEST(Json, OmitsValuesByRule) {
  const auto list_kept_keys = [](Omit omit) {
    Json json;
    json.add_member("n", Json(), omit).add_member("s", "", omit).add_member("a", Json::make_array(), omit);
    json.add_member("0", 0, omit).add_member("f", false, omit).add_member("1", 1, omit);
    std::string keys;
    for (const auto& [key, value] : json.get_object()) keys += key;
    return keys;
  };
  EXPECT_EQ(list_kept_keys(Omit::never), "nsa0f1");
  EXPECT_EQ(list_kept_keys(Omit::if_null), "sa0f1");
  EXPECT_EQ(list_kept_keys(Omit::if_empty_string), "a0f1");
  EXPECT_EQ(list_kept_keys(Omit::if_empty_container), "s0f1");
  EXPECT_EQ(list_kept_keys(Omit::if_empty), "0f1");
  EXPECT_EQ(list_kept_keys(Omit::if_zero), "1");
}

TEST(Json, FormatsWithIndentationAndSortedKeys) {
  Json json = Json::parse_text(R"({"b": [70.0, -1, null], "a": {"d": {}, "c": []}})");
  EXPECT_EQ(json.sort_keys().to_string(2), R"({
  "a": {
    "c": [],
    "d": {}
  },
  "b": [
    70.0,
    -1,
    null
  ]
})");
}

TEST(Json, EscapesStringsAndReplacesInvalidUtf8) {
  EXPECT_EQ(Json("\"\\\n\x1b\u00e9\xff").to_string(), "\"\\\"\\\\\\n\\u001b\u00e9\ufffd\"");
}

TEST(Json, RejectsTruncatedAndDeeplyNestedText) {
  EXPECT_THAT([] { Json::parse_text(R"({"a": 1)"); }, ThrowsMessage<FormatError>(HasSubstr("at byte 8")));
  const std::string nested = std::string(100'000, '[') + std::string(100'000, ']');
  EXPECT_THAT([&] { Json::parse_text(nested); }, ThrowsMessage<FormatError>(HasSubstr("nested")));
  EXPECT_EQ(Json::try_parse_text(R"({"a": 1)").to_string(), "null");
}

}  // namespace
}  // namespace cuwarden
