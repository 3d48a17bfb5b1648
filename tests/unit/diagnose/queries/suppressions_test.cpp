#include "diagnose/queries/suppressions.h"

#include <gmock/gmock.h>

namespace cuwarden::diagnose {
namespace {

TEST(Suppressions, ReadsEveryEncodingAndLineEnding) {
  const std::string text = "# known\r\n\r\n  9f2c41d07a  # blur.cu:41\r\nout-of-bounds\t*{lambda(int, int)#1}*";
  std::string little_endian = "\xff\xfe";
  std::string big_endian = "\xfe\xff";
  for (const char character : text) {
    little_endian += {character, '\0'};
    big_endian += {'\0', character};
  }
  const std::vector<Suppression> expected{{.fingerprint = "9f2c41d07a"},
                                          {.kind = "out-of-bounds", .kernel_pattern = "*{lambda(int, int)#1}*"}};
  for (const std::string& contents :
       {text, "\xef\xbb\xbf" + text, little_endian, big_endian, little_endian.substr(2), big_endian.substr(2)}) {
    EXPECT_EQ(parse_suppressions(contents, "FILE"), expected);
  }
  EXPECT_TRUE(parse_suppressions("", "FILE").empty());
}

TEST(Suppressions, NamesLineOfInvalidRule) {
  const auto expect_rule_error = [](const std::string& rule, const std::string& expected_message) {
    EXPECT_THAT([&] { parse_suppressions("# comment\n\n" + rule, "FILE"); },
                ::testing::ThrowsMessage<std::invalid_argument>(::testing::StartsWith("FILE:3: " + expected_message)));
  };
  expect_rule_error("9f2c41d07", "expected a fingerprint");
  expect_rule_error("9f2c41d07a blur", "only a comment");
  expect_rule_error("out-of-bounds # blur", "a kernel pattern must follow");
  expect_rule_error("hang *", "'hang' cannot be suppressed");
}

TEST(Suppressions, MatchesWholeNameOrSignatureButNoGpuFault) {
  const auto is_suppressed = [](std::string_view rule, Detector detector = Detector::sanitizer) {
    Report report{.findings = {{.kind = Kind::out_of_bounds,
                                .fingerprint = "9f2c41d07a",
                                .kernel = "blur",
                                .signature = "void image::blur<float>(float*)",
                                .kind_details = FaultDetails{.detector = detector}}}};
    apply_suppressions(report, parse_suppressions(rule, "FILE"));
    EXPECT_EQ(report.findings.size() + report.suppressed_fingerprints.size(), 1);
    return report.findings.empty();
  };
  for (const char* rule : {"9f2c41d07a", "out-of-bounds blur", "out-of-bounds *image::*"}) {
    EXPECT_TRUE(is_suppressed(rule)) << rule;
    EXPECT_FALSE(is_suppressed(rule, Detector::hardware)) << rule;
  }
  for (const char* rule : {"9f2c41d07b", "out-of-bounds blu", "use-after-free *"})
    EXPECT_FALSE(is_suppressed(rule)) << rule;
}

}  // namespace
}  // namespace cuwarden::diagnose
