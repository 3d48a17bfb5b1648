#include "supervise/history/history_format.h"

#include <gmock/gmock.h>

namespace cuwarden::supervise {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(FormatHistory, EscapesControlCharactersInCommand) {
  const std::vector<RunRecord> runs = parse_runs(to_json_line(create_run_record({"echo", "\x1b[2J\xff"})));
  EXPECT_THAT(format_history_text(runs), Not(HasSubstr("\x1b")));
  EXPECT_THAT(format_history_json(runs), HasSubstr("\\u001b[2J"));
}

}  // namespace
}  // namespace cuwarden::supervise
