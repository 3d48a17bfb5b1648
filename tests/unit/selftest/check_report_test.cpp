#include "selftest/check_report.h"

#include <gtest/gtest.h>

#include "base/json.h"

namespace cuwarden::selftest {
namespace {

const Result kPassed{.verdict = Verdict::pass};
const Result kUntested{.reason = "out of memory"};
const Result kFailed{.verdict = Verdict::fail, .failures = {{.unit = "fp32", .summary = "SM 17 hung"}}};

TEST(CheckReport, PassesOnlyIfEveryGpuWasListedAndPassed) {
  EXPECT_EQ((CheckReport{.results = {kPassed, kPassed}}.get_verdict()), Verdict::pass);
  EXPECT_EQ((CheckReport{.results = {kPassed, kUntested}}.get_verdict()), Verdict::untested);
  EXPECT_EQ((CheckReport{.results = {kPassed}, .reason = "timed out"}.get_verdict()), Verdict::untested);
  EXPECT_EQ((CheckReport{.results = {kUntested, kFailed}, .reason = "timed out"}.get_verdict()), Verdict::fail);
}

TEST(CheckReport, SuggestsNextCommandForEachGpuThatDidNotPass) {
  EXPECT_EQ(format_check_text({.gpus = {{.index = 1}, {.index = 3}}, .results = {kUntested, kFailed}}),
            "GPU 1: untested, quick test, 0.0 s\n  could not test: out of memory\n  Next: cuwarden status\n"
            "GPU 3: fail, quick test, 0.0 s\n  SM 17 hung\n  Next: cuwarden recover --gpu 3\n");
}

TEST(CheckReport, WritesReasonToJsonOnlyIfSet) {
  EXPECT_EQ(Json::parse_text(format_check_json({.reason = "no driver"})).to_string(),
            R"({"schema":1,"verdict":"untested","gpus":[],"reason":"no driver"})");
  EXPECT_EQ(Json::parse_text(format_check_json({.gpus = {{}}, .results = {kPassed}})).find_member("reason"), nullptr);
}

}  // namespace
}  // namespace cuwarden::selftest
