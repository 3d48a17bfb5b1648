#include "batch/job_file/parser.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "unit/batch/job_file/parse_commands.h"

namespace cuwarden::batch {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using namespace std::string_literals;

TEST(JobFile, IgnoresLineTerminatorsAndPadding) {
  for (const char* text : {"a 1\nb é\n", "a 1\nb é", "a 1\r\nb é\r\n", "a 1\rb é\r", "a 1\r\r\nb é\r\r\n",
                           "\ufeffa 1\n\ufeffb é\n\x1a", "#!/bin/sh\n\n  a 1 \t\n # note \\\n\u00a0\nb é\u200b\n\n"}) {
    EXPECT_THAT(parse_commands(text), ElementsAre("a 1", "b é")) << text;
  }
}

TEST(JobFile, PreservesCommandText) {
  EXPECT_THAT(parse_commands("a\na\necho '#' # x\necho \\ \necho \\\\\necho \xe9\n"),
              ElementsAre("a", "a", "echo '#' # x", "echo \\ ", "echo \\\\", "echo \xe9"));
}

TEST(JobFile, JoinsContinuedLinesAndKeepsLineNumbers) {
  EXPECT_THAT(parse_job_file("\na \\\r\n  b \\\n  c\nd \\"),
              ElementsAre(JobLine{2, {}, "a   b   c"}, JobLine{5, {}, "d"}));
}

TEST(JobFile, ContinuesAfterAnOperatorButNotInAComment) {
  EXPECT_THAT(parse_job_file("a && # then\n\n  b |\n  c\nd # D:\\\ne"),
              ElementsAre(JobLine{1, {}, "a && b | c"}, JobLine{5, {}, "d # D:\\"}, JobLine{6, {}, "e"}));
}

TEST(JobFile, AcceptsUnknownSyntaxThatShellValidates) {
  const ParseOptions options{.is_valid_syntax = [](std::string_view) { return true; }};
  EXPECT_THAT(parse_job_file("for i (1 2) train $i", options), ElementsAre(JobLine{1, {}, "for i (1 2) train $i"}));
}

TEST(JobFile, ParsesNoExtraJobFromTruncatedFile) {
  const std::string text = "f() {\n  x\n}\ntrain 'a b' 17\na &&\n  b \\\n  c\nCUWARDEN_GPU_COUNT=12 d\n";
  const std::vector<JobLine> expected = parse_job_file(text);
  for (size_t size = 0; size <= text.size(); ++size) {
    const std::vector<JobLine> jobs = parse_job_file(text.substr(0, size), {.on_incomplete_line = [](int) {}});
    EXPECT_TRUE(std::equal(jobs.begin(), jobs.end(), expected.begin())) << size;
  }
}

TEST(JobFile, ReportsNumberOfRejectedLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a\nCUWARDEN_GPU_COUNT=0 a", "line 2: CUWARDEN_GPU_COUNT needs"},
      {"CUWARDEN_GPU_COUNT=99999999999 a", "positive integer"},
      {"CUWARDEN_GPU_COUNT=2 CUDA_VISIBLE_DEVICES=1 a", "asks for 2 GPUs, but names 1"},
      {"CUWARDEN_GPU_COUNT=$N a", "not '$N'"},
      {"export CUDA_VISIBLE_DEVICES=0,1\nCUWARDEN_GPU_COUNT=1 a", "line 2: it asks for 1 GPUs, but a setup line"},
      {"train & # in the background", "ends in '&'"},
      {"a\nb &&\n\n", "line 2: it ends in '&&', and no command follows"},
      {"a\n&& b", "line 2: '&&' continues a command"},
      {"a\nfor i in 1 2; do\n  train $i\ndone", "line 2: the 'for' loop is not closed"},
      {"if a; then\n  train\nfi", "line 1: the 'if' is not closed"},
      {"a\ndone", "line 2: 'done' continues a command"},
      {"python -c '\nprint(1)\n'", "line 1: the ' is not closed"},
      {"a \"b", "line 1: the \" is not closed"},
      {"(a\nb)", "line 1: the ( is not closed"},
      {"python - <<END\nprint(1)\nEND", "line 1: a here-document"},
      {"train \\ \n  data.csv", "line 1: a space follows its last"},
      {"train \\\n#  --a 1 \\\n  --b 2", "line 3: it starts with an option"},
      {"a\nwait", "line 2: 'wait' alone has no effect"},
      {"trap cleanup EXIT\na", "line 1: 'trap' alone"},
      {"exec >log 2>&1\na", "line 1: 'exec' alone"},
      {"git clone x && cd x\na", "line 1: the 'cd' at its end has no effect"},
      {"cd \"$(dirname \"$0\")\"\na", "line 1: '$0' does not name the job file"},
      {"OUT=run-$(date +%s)\na", "line 1: a setup line runs again for each job"},
      {"a\nsource last.sh", "line 2: it is a setup line with no job below it"},
      {"train &", "ends in '&'"},
      {"a\n\nb\0c"s, "line 3: it contains a NUL"},
      {"\xff\xfex\0"s, "UTF-16"},
      {std::string(kMaxCommandBytes + 1, 'x'), "over the limit"}};
  for (const auto& test_case : cases) {
    EXPECT_THAT([&] { parse_job_file(test_case.first); },
                ThrowsMessage<std::invalid_argument>(HasSubstr(test_case.second)));
  }
}

TEST(JobFile, ParsesUnixAndWindowsTextIdentically) {
  EXPECT_TRUE(rc::check([] {
    const auto word = rc::gen::container<std::string>(rc::gen::elementOf("ab #\\\t"s));
    std::string unix_text, windows_text = "\ufeff";
    for (const std::string& line : *rc::gen::container<std::vector<std::string>>(word)) {
      unix_text += line + "\n";
      windows_text += line + "\r\n";
    }
    RC_PRE(unix_text.find(" \\ ") == std::string::npos);  // such a line may be rejected
    RC_ASSERT(parse_job_file(unix_text) == parse_job_file(windows_text));
  }));
}

}  // namespace
}  // namespace cuwarden::batch
