#include <gtest/gtest.h>

#include "base/text.h"

namespace cuwarden {
namespace {

using namespace std::chrono_literals;

TEST(Text, FormatsBytesCountsAndDurations) {
  EXPECT_EQ(format_bytes(1), "1 byte");
  EXPECT_EQ(format_bytes(262144), "256 KiB");
  EXPECT_EQ(format_bytes(3ULL << 29), "1.5 GiB");
  EXPECT_EQ(format_bytes(~0ULL), "16 EiB");
  EXPECT_EQ(format_count(1002418), "1,002,418");
  EXPECT_EQ(format_duration(192min), "3 h 12 min");
  EXPECT_EQ(format_duration(1500ms), "1.5 s");
}

TEST(Text, ChoosesTheUnitAfterRounding) {
  EXPECT_EQ(format_bytes((1 << 20) - 1), "1 MiB");
  EXPECT_EQ(format_bytes((1 << 20) - 103), "1023.9 KiB");
  EXPECT_EQ(format_duration(999'700ns), "1 ms");
  EXPECT_EQ(format_duration(999'400us), "999 ms");
  EXPECT_EQ(format_duration(999'700us), "1 s");
  EXPECT_EQ(format_duration(59'940ms), "59.9 s");
  EXPECT_EQ(format_duration(59'970ms), "1 min 0 s");
}

TEST(Text, KeepsDifferentValuesDistinct) {
  constexpr uint64_t kTwoMiB = 2 << 20;
  EXPECT_EQ(format_bytes_distinct_from(kTwoMiB - 4, kTwoMiB), "2,097,148 bytes");
  EXPECT_EQ(format_bytes_distinct_from(kTwoMiB, kTwoMiB - 4), "2 MiB");
  EXPECT_EQ(format_bytes_distinct_from(kTwoMiB + 8, kTwoMiB + 4), "2,097,160 bytes");
  EXPECT_EQ(format_bytes_distinct_from(kTwoMiB + 8, kTwoMiB + 8), "2 MiB");
  EXPECT_EQ(format_bytes_distinct_from(kTwoMiB + 8, 0), "2 MiB");
  EXPECT_EQ(format_bytes_distinct_from(0, 0), "0 bytes");
  EXPECT_EQ(format_duration_distinct_from(1020ms, 1s), "1,020 ms");
  EXPECT_EQ(format_duration_distinct_from(20'300us, 20ms), "20,300 us");
  EXPECT_EQ(format_duration_distinct_from(1500ms, 1s), "1.5 s");
}

TEST(Text, ParsesDurations) {
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("1.5m"), 90s);
  EXPECT_EQ(parse_duration("30"), 30s);
  EXPECT_EQ(parse_duration("1h30m"), 90min);
  EXPECT_EQ(parse_duration("1d0h2min0.5s"), 24h + 120500ms);
  for (const char* invalid_text :
       {"", "s", "-1s", "0", "3 weeks", "nan", "1e30h", "1h30", "1h-5m", "-1m2h", "1.5.5s", "1hm"}) {
    EXPECT_THROW(parse_duration(invalid_text), std::invalid_argument) << invalid_text;
  }
}

TEST(Text, EscapesAndQuotesUntrustedText) {
  EXPECT_EQ(escape_control_characters("a\x1b[2J\n\u009b\u00e9"), "a\\x1b[2J\\x0a\\u009b\u00e9");
  EXPECT_EQ(escape_control_characters("\x9b\xc0\x9b \xed\xa0\x80 \U0001f600\xe2\x80"),
            "\\x9b\\xc0\\x9b \\xed\\xa0\\x80 \U0001f600\\xe2\\x80");
  EXPECT_EQ(escape_control_characters(std::string{'\xe2', '\x80', '\xae'}), "\\u202e");
  EXPECT_EQ(quote_for_shell("a/b.c"), "a/b.c");
  EXPECT_EQ(quote_for_shell("it's $HOME"), "'it'\\''s $HOME'");
}

}  // namespace
}  // namespace cuwarden
